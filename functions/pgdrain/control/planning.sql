-- name: save_results
with run as (
    update pgdrain.runs
    set tables_to_plan = %(tables)s, plan_progress_at = pgdrain.now(), waiting_on = null
    where id = %(id)s and planned_at is null
    returning id
)
insert into pgdrain.planned_tables (run_id, relid, target, found)
select run.id, key::bigint, %(target)s, value from run, jsonb_each(%(found)s)
on conflict (run_id, relid) do update set target = excluded.target, found = excluded.found

-- name: results
select relid, found from pgdrain.planned_tables where run_id = %(id)s and target = %(target)s

-- name: forget_results
delete from pgdrain.planned_tables where run_id = %(id)s

-- name: add_warnings
update pgdrain.runs
set warnings = warnings || (select coalesce(jsonb_agg(one), '[]') from jsonb_array_elements(%(warnings)s) one
                            where not warnings @> jsonb_build_array(jsonb_build_object('code', one -> 'code')))
where id = %(id)s

-- name: finish
with planned as (
    update pgdrain.runs
    set target = %(target)s, estimated_rows = %(estimated_rows)s, planned_at = pgdrain.now(),
        waiting_on = null
    where id = %(id)s and planned_at is null and state in ('running', 'draining')
    returning id
)
delete from pgdrain.ranges where run_id = (table planned)

-- name: standing
select cutoff between '0100-01-01' and least(created_at, pgdrain.now()) as is_sane,
       exists (select from pgdrain.definitions where name = r.name and approved) as is_approved,
       pgdrain.seconds_since(greatest(plan_progress_at, resumed_at)) as idle_seconds
from pgdrain.runs r where id = %(id)s
