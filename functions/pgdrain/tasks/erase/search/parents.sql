-- name: seed
insert into pgdrain.erasure_parents (request_id, step, digest, row)
select key::bigint, %(step)s, left(encode(sha256(textsend(value::text)), 'hex'), 32)::uuid, value
from jsonb_each(%(keys)s) order by 1 on conflict do nothing

-- name: ids
select id from unnest(%(steps)s::text[]) name,
     lateral (select id from pgdrain.erasure_parents
              where step = name and id > %(after)s and id <= coalesce(%(last)s, 9223372036854775807)
                and request_id = any(%(requests)s::bigint[]) order by id limit %(most)s) some_parents
order by id limit %(most)s

-- name: values
select id, row ->> %(column)s as value from pgdrain.erasure_parents
where id = any(%(ids)s::bigint[]) and step = %(step)s and row ->> %(column)s is not null

-- name: requests
select request_id from pgdrain.erasure_parents where id = any(%(ids)s::bigint[])

-- name: plain_labels
select nspname || '.' || relname as label from pg_class c join pg_namespace n on n.oid = relnamespace
where c.oid = any(%(oids)s::oid[])

-- name: marks
select pgdrain.holds_mark() as holds,
       md5(concat(pgdrain.table_version(0::oid || %(oids)s::oid[]), (select count(*) from pgdrain.copies))) as version

-- name: searched
select search, up_to from pgdrain.erasure_searches where run_id = %(run_id)s

-- name: note_searched
insert into pgdrain.erasure_searches values (%(run_id)s, %(search)s, %(up_to)s)
on conflict (run_id, search) do update set up_to = excluded.up_to

-- name: numbers_for_a_look
select -nextval(pg_get_serial_sequence('pgdrain.erasure_parents', 'id')) as id from generate_series(1, %(count)s)

-- name: forget
with searches as (
    delete from pgdrain.erasure_searches
    where run_id = %(run_id)s
       or (run_id > 0 and not exists (select from pgdrain.runs where id = run_id and not is_over))
)
delete from pgdrain.erasure_parents
where request_id = any(%(requests)s::bigint[] || array(
    select id from pgdrain.erasure_requests where run_id = %(run_id)s and not is_open))

-- name: need_keys
select where exists (select from pgdrain.definitions where spec ?& '{scrub,archive}')
          or exists (select from pgdrain.blocked_rows)
