-- name: create
insert into pgdrain.archives (run_id, root, location)
select id, %(root)s, format('%%s/%%s/%%s-run-%%s-%%s', %(under)s::text, name,
                            to_char(created_at, 'YYYY-MM-DD'), id, left(gen_random_uuid()::text, 8))
from pgdrain.runs where id = %(run_id)s

-- name: find
select a.*, f.*, (select removed_at from pgdrain.archive_folders where run_id = a.run_id) as removed_at,
       (select coalesce(sum(length(data)), 0) from pgdrain.spool where run_id = a.run_id)::bigint
           as pending_bytes
from pgdrain.archives a,
     lateral (select count(*) as files, coalesce(sum(bytes), 0)::bigint as bytes
              from pgdrain.archive_files where run_id = a.run_id) f
where run_id = %(run_id)s

-- name: with_rows
select id from pgdrain.runs
where lane = %(name)s and (exists (select from pgdrain.archive_files where run_id = id)
                           or exists (select from pgdrain.spool where run_id = id)
                           or exists (select from pgdrain.parked_tables where run_id = id))
  and not exists (select from pgdrain.archive_folders where run_id = id and removed_at is not null)
order by id desc

-- name: lock
select location, opened_at is not null as is_open, owner && pgdrain.identities(%(route)s) as is_own,
       is_full
from pgdrain.archives where run_id = %(run_id)s for no key update

-- name: lock_at
select from pgdrain.archives where run_id = %(run_id)s and location = %(location)s for no key update

-- name: move
-- What a restore has put back stays known under the folder's new name.
with old as (
    select location from pgdrain.archives where run_id = %(run_id)s
), files as (
    update pgdrain.archive_files set left_in = (table old)
    where run_id = %(run_id)s and left_in is null
), restored as (
    insert into pgdrain.restored_rows
    select split_part(%(location)s, '/', -1), segment, destination, lines, done_from
    from pgdrain.restored_rows where archive = split_part((table old), '/', -1)
), named as (
    insert into pgdrain.archive_folders (run_id, started_at, name, policy, location, owner, keep)
    select id, created_at, split_part(%(location)s, '/', -1), r.name, %(location)s,
           pgdrain.addresses(%(route)s), (coalesce(d.spec, r.spec) ->> 'archive_keep')::interval
    from pgdrain.runs r left join pgdrain.definitions d using (name) where id = %(run_id)s
    on conflict (run_id) do update
    set (started_at, name, policy, location, owner)
        = (excluded.started_at, excluded.name, excluded.policy, excluded.location, excluded.owner)
)
update pgdrain.archives
set location = %(location)s, owner = pgdrain.identities(%(route)s), manifests = '{}',
    manifest_state = null
where run_id = %(run_id)s

-- name: files_left
select path, left_in from pgdrain.archive_files
where run_id = %(run_id)s and left_in is not null order by segment, path

-- name: note_brought
update pgdrain.archive_files set left_in = null where run_id = %(run_id)s and path = %(path)s

-- name: add_manifest
with added as (
    update pgdrain.archives
    set manifests = array_remove(manifests, %(sha256)s::text) || %(sha256)s::text
    where run_id = %(run_id)s returning manifests
)
select unnest(manifests) as sha256 from added

-- name: note_opened
update pgdrain.archives set opened_at = pgdrain.now(), error = null, failing_since = null, retry_at = null
where run_id = %(run_id)s and opened_at is null and location = %(location)s

-- name: doubt_manifest
update pgdrain.archives
set manifest_state = null, is_closed = false, token = token + 1, writing_until = null
where run_id = %(run_id)s

-- name: note_error
-- A PUT that failed may still have been stored. The wait grows with the outage, up to half a minute.
update pgdrain.archives
set error = %(error)s, failing_since = coalesce(failing_since, pgdrain.now()),
    manifest_state = null, is_closed = false,
    retry_at = pgdrain.now() + least(greatest((pgdrain.now() - failing_since) / 2, '1 s'), '30 s')
where run_id = %(run_id)s

-- name: origins
select unnest(pgdrain.origins()) as origin

-- name: due
select run_id from pgdrain.open_archives a
where opened_at is not null and coalesce(greatest(writing_until, retry_at) <= pgdrain.now(), true)
  and (pending_bytes >= %(segment_bytes)s or error is not null or is_over
       or (select count(distinct (shape ->> 'schema', shape ->> 'name')) > 4 * %(most_tables)s
           from pgdrain.spool where run_id = a.run_id and place = 0)
       or (is_drained and (pending_bytes > 0 or manifest_state is distinct from ending)))
order by run_id

-- name: any_ends
select from pgdrain.open_archives
where opened_at is not null and error is null
  and (is_over or (is_drained and manifest_state is distinct from ending))
limit 1

-- name: claim
update pgdrain.archives a
set token = token + 1, writing_until = pgdrain.now() + make_interval(secs => %(lease)s),
    owner = case when owner && mine then mine else owner end
from pgdrain.identities(%(route)s) mine
where run_id = %(run_id)s and opened_at is not null and not is_closed
  and coalesce(writing_until <= pgdrain.now(), true)
returning run_id, token, %(lease)s::float as lease, location, owner && mine as is_own, manifests,
          (select ending from pgdrain.open_archives where run_id = a.run_id) as ending

-- name: renew
update pgdrain.archives set writing_until = pgdrain.now() + make_interval(secs => %(held.lease)s)
where run_id = %(held.run_id)s and token = %(held.token)s

-- name: note_manifest
update pgdrain.archives a
set manifest_state = %(held.ending)s, error = null, failing_since = null, retry_at = null,
    is_closed = exists (select from pgdrain.open_archives
                        where run_id = a.run_id and is_over and ending = %(held.ending)s
                          and pending_bytes = 0)
where run_id = %(held.run_id)s and token = %(held.token)s

-- name: release
update pgdrain.archives set writing_until = null
where run_id = %(held.run_id)s and token = %(held.token)s

-- name: set_drained
update pgdrain.archives set is_drained = %(drained)s, manifest_state = null
where run_id = %(run_id)s and is_drained <> %(drained)s

-- name: close_if_complete
update pgdrain.archives a set is_closed = true, error = null
where run_id = %(run_id)s and (opened_at is null or manifest_state = 'complete')
  and not exists (select from pgdrain.spool where run_id = a.run_id)

-- name: add_files
-- The manifest is indented, which makes it less than three times as large.
with added as (
    insert into pgdrain.archive_files
    select %(run_id)s, f ->> 0, (f -> 1)::int, f -> 2, (f -> 3)::bigint, (f -> 4)::bigint, f ->> 5
    from jsonb_array_elements(%(files)s) f
    on conflict do nothing returning 3 * octet_length(concat(path, shape, sha256)) as bytes
)
update pgdrain.archives set listed_bytes = listed_bytes + (select coalesce(sum(bytes), 0) from added)
where run_id = %(run_id)s returning listed_bytes

-- name: note_size
update pgdrain.archives set listed_bytes = %(listed_bytes)s, is_full = %(is_full)s where run_id = %(run_id)s

-- name: files
select min(shape::text) as shape, json_agg(json_build_object(
           'path', path, 'segment', segment, 'rows', rows, 'bytes', bytes, 'sha256', sha256) order by segment) as files
from pgdrain.archive_files where run_id = %(run_id)s
group by md5(shape::text) order by min(segment), min(path)

-- name: note_split
with over as (
    delete from pgdrain.split_roots
    where (run_id, home, condition) = (%(run_id)s, %(home)s, %(condition)s) and %(key)s::text[] is null
)
insert into pgdrain.split_roots
select id, name, %(home)s, %(condition)s, %(key)s from pgdrain.runs
where id = %(run_id)s and %(key)s::text[] is not null
on conflict do nothing

-- name: split_before
select run_id, key from pgdrain.split_roots where policy = %(policy)s and run_id < %(run_id)s

-- name: backlog
select coalesce(sum(pending_bytes), 0)::bigint as pending_bytes, max(error) as error
from pgdrain.open_archives where root = %(root)s

-- name: unfinished
select run_id, r.name, pending_bytes, error
from pgdrain.open_archives a join pgdrain.runs r on r.id = a.run_id
where error is not null or r.finished_at < pgdrain.now() - interval '10 minutes'
order by run_id

-- name: whole_restore
select id from pgdrain.runs
where lane = 'restore:' || %(policy)s and not is_over and spec -> 'into' = 'null' and spec -> 'keys' = '[]'
limit 1
