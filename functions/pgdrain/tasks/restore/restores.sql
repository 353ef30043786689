-- name: lock
select pg_advisory_xact_lock(1885824114, 2)

-- name: unfinished
select id from pgdrain.runs
where lane = %(name)s and not is_over and (spec -> 'sources' -> 0, spec -> 'into', spec -> 'keys', spec -> 'schema')
      = (%(spec)s -> 'sources' -> 0, %(spec)s -> 'into', %(spec)s -> 'keys', %(spec)s -> 'schema')
order by id limit 1

-- name: change_spec
update pgdrain.runs set spec = spec || jsonb_build_object('choices', %(spec)s -> 'choices', 'pace', %(spec)s -> 'pace')
where id = %(run_id)s

-- name: add_segments
insert into pgdrain.restore_segments
select %(run_id)s, %(first)s + n - 1, segment
from jsonb_array_elements(%(segments)s) with ordinality as each (segment, n)

-- name: segment
select segment from pgdrain.restore_segments where (run_id, place) = (%(run_id)s, %(place)s)

-- name: recorded
insert into pgdrain.restored_rows as r values (%(archive)s, %(segment)s, %(destination)s)
on conflict (destination, archive, segment) do update set done_from = r.done_from
returning to_json(array(select array[lower(part), upper(part)]
                        from unnest(lines * int8multirange(int8range(%(first)s, %(end)s))) part)) as lines,
          done_from

-- name: record
update pgdrain.restored_rows set lines = lines + %(lines)s::text::int8multirange
where (archive, segment, destination) = (%(archive)s, %(segment)s, %(destination)s)

-- name: has_blocked
select from pgdrain.blocked_rows
where (run_id, relid, error_class) = (%(run_id)s, %(relid)s, %(error_class)s) limit 1

-- name: forget_blocked
delete from pgdrain.blocked_rows
where (run_id, relid, error_class) = (%(run_id)s, %(relid)s, %(error_class)s)
  and key in (select jsonb_array_elements(%(keys)s))

-- name: forget_rows
delete from pgdrain.restored_rows where destination = %(destination)s

-- name: exemptions_since
select id, value, other_values from pgdrain.exemptions where reason = %(reason)s and added_at >= %(since)s

-- name: has_parents
select from pgdrain.restored_parents where run_id = %(run_id)s and (is_asked_for or not %(only_asked_for)s) limit 1

-- name: forget_parents
delete from pgdrain.restored_parents where run_id = %(run_id)s
