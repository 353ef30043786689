-- name: forget_blocked_rows
delete from pgdrain.blocked_rows b
using jsonb_each(%(keys)s) as steps (name, about), pgdrain.erasure_parents
where (about ->> 0)::oid = coalesce(pg_partition_root(relid::oid), relid::oid)
  and step = name and request_id = any(%(requests)s::bigint[])
  and b.key = (select jsonb_agg(row -> part order by n)
               from jsonb_array_elements_text(about -> 1) with ordinality as each (part, n))

-- name: forget_addresses
with known (hash) as materialized (
    select unnest(string_to_array(row ->> %(hashes)s, ' ')) from pgdrain.erasure_parents
    where step = 'person' and request_id = any(%(requests)s::bigint[])
), blocked as (
    delete from pgdrain.blocked_rows
    where exists (select from jsonb_array_elements_text(key) part where md5(part) in (table known))
), restores as (
    update pgdrain.runs set spec = spec || '{"keys": [["erased"]]}', target = target - 'exemptions'
    where kind = 'restore' and is_over
      and exists (select from jsonb_path_query(spec, '$.keys[*][*]') part where md5(part #>> '{}') in (table known))
)
update pgdrain.exemptions set value = 'erased'
where id not in (select id from pgdrain.exempt_values) and md5(value) in (table known)

-- name: remove_values
-- Bounds that are only numbers and times stay, because there are many, and they name nobody.
with recursive above (oid) as (
    select unnest(%(oids)s::oid[])
    union
    select confrelid from pg_constraint join above on conrelid = above.oid where contype = 'f'
), near (oid) as (
    table above union select inhrelid from pg_inherits join near on inhparent = near.oid
), near_runs as (
    select run_id from pgdrain.leaves where relid in (select oid::bigint from near)
    union
    select id from pgdrain.runs where kind = 'restore'
), blocked as (
    update pgdrain.blocked_rows set reason = pgdrain.without_values(error_class, reason, %(instead)s)
    where run_id in (table near_runs) and reason <> pgdrain.without_values(error_class, reason, %(instead)s)
)
update pgdrain.ranges g
set error = pgdrain.without_values(error_class, error, %(instead)s),
    lo = case when not is_spent then lo end, hi = case when not is_spent then hi end,
    checkpoint = case when not is_spent then checkpoint end
from (select o.id, is_over and leaf_id is not null and jsonb_path_exists(
                 jsonb_build_array(o.lo, o.hi, o.checkpoint), '$.** ? (@ like_regex "[^-+0-9:. ]")') as is_spent
      from pgdrain.ranges o join pgdrain.runs r on r.id = run_id
      where run_id in (table near_runs) and o.state <> 'leased') found
where g.id = found.id and (is_spent or error <> pgdrain.without_values(error_class, error, %(instead)s))
