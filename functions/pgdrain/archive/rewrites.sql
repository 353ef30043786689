-- name: announce
insert into pgdrain.archive_rewrites values (%(location)s, %(old_path)s, %(new_file)s) on conflict do nothing

-- name: mark_decided
update pgdrain.archive_rewrites set is_decided = true
where location = %(location)s and new_file ->> 'path' = %(path)s

-- name: swap_file
with run as (
    select run_id, is_closed from pgdrain.archives where location = %(location)s for no key update
), swapped as (
    update pgdrain.archive_files
    set path = %(new.path)s, rows = %(new.rows)s, bytes = %(new.bytes)s, sha256 = %(new.sha256)s
    where run_id = (select run_id from run) and path = %(old_path)s
)
select run_id from run where not is_closed

-- name: pending
select * from pgdrain.archive_rewrites where location = %(location)s

-- name: forget
delete from pgdrain.archive_rewrites
where (location, new_file ->> 'path', is_decided) = (%(location)s, %(path)s, %(is_decided)s)

-- name: restored_lines
select destination, to_json(array(select array[lower(part), upper(part)] from unnest(lines) part)) as lines
from pgdrain.restored_rows
where (archive, segment) = (%(archive)s, %(segment)s) and destination = any(%(destinations)s::text[])

-- name: set_restored_lines
update pgdrain.restored_rows set lines = %(lines)s::text::int8multirange
where (archive, segment, destination) = (%(archive)s, %(segment)s, %(destination)s)
