-- name: lock
select pg_advisory_xact_lock(1885824114, 2)

-- name: unfinished
select id from pgdrain.runs
where lane = %(name)s and not is_over and spec - 'pace' - 'joins' = %(spec)s - 'pace' - 'joins'
order by id limit 1

-- name: done_from
insert into pgdrain.restored_files as f values (%(archive)s, %(segment)s, %(relid)s::oid, 2147483647)
on conflict (archive, segment, relid) do update set done_from = f.done_from
returning done_from

-- name: note_done_from
update pgdrain.restored_files set done_from = least(done_from, %(batch)s)
where (archive, segment, relid) = (%(archive)s, %(segment)s, %(relid)s::oid)

-- name: forget_files
delete from pgdrain.restored_files where relid = %(relid)s::oid

-- name: exemptions_since
select id, value, other_values from pgdrain.exemptions where reason = %(reason)s and added_at >= %(since)s

-- name: whole_one
select id from pgdrain.runs
where lane = %(name)s and not is_over and spec -> 'into' = 'null' and spec -> 'keys' = '[]' limit 1

-- name: has_parents
select from pgdrain.restored_parents where run_id = %(run_id)s limit 1

-- name: forget_parents
delete from pgdrain.restored_parents where run_id = %(run_id)s
