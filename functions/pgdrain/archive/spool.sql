-- name: unwritten_segment
select segment from pgdrain.spool where run_id = %(run_id)s and segment is not null
order by segment limit 1

-- name: entries
select batch, place, shape::text, rows, length(data) as bytes from pgdrain.spool
where run_id = %(run_id)s and batch in (
    select distinct batch from pgdrain.spool
    where run_id = %(run_id)s and segment is not distinct from %(segment)s and batch > %(after)s
    order by 1 limit %(most)s)
order by batch, place

-- name: unassigned
select count(*) filter (where place = 0) as batches, coalesce(sum(length(data)), 0)::bigint as bytes,
       count(distinct (shape ->> 'schema', shape ->> 'name')) filter (where place = 0) as tables
from pgdrain.spool where run_id = %(run_id)s and segment is null

-- name: make_segment
with made as (
    update pgdrain.archives set segments = segments + 1 where run_id = %(run_id)s returning segments
), filled as (
    update pgdrain.spool set segment = (table made)
    where run_id = %(run_id)s and batch = any(%(batches)s::bigint[]) and segment is null
)
table made

-- name: forget_segment
delete from pgdrain.spool where run_id = %(run_id)s and segment = %(segment)s
