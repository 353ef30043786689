-- name: claim
-- The run that has gone longest without progress comes first, so that long plans take turns.
update pgdrain.runs r
set planner_token = planner_token + 1,
    planner_expires_at = pgdrain.now() + make_interval(secs => %(lease)s)
from pgdrain.definitions d
where d.name = r.name and r.id = (
    select u.id from pgdrain.runs u
    where u.planned_at is null and not u.is_over and u.id = coalesce(%(run_id)s, u.id)
      and coalesce(u.planner_expires_at <= pgdrain.now(), true)
      and coalesce(u.wait_until <= pgdrain.now(), true)
      and (u.plan_requested_at is null or not %(unasked)s)
      and exists (select from pgdrain.working_runs where id = u.id)
      and exists (select from pgdrain.definitions where name = u.name)
    order by u.plan_progress_at nulls first, u.id limit 1 for no key update skip locked)
returning r.id, r.kind, r.spec, r.cutoff, r.slot, r.search_path,
          pgdrain.seconds_since(greatest(r.plan_progress_at, r.resumed_at)) as idle_seconds,
          d.approved, r.planner_token as token,
          r.cutoff between '0100-01-01' and least(r.created_at, pgdrain.now()) as has_sane_cutoff,
          %(lease)s::float as lease

-- name: renew
update pgdrain.runs set planner_expires_at = pgdrain.now() + make_interval(secs => %(run.lease)s)
where id = %(run.id)s and planner_token = %(run.token)s
  and exists (select from pgdrain.working_runs where id = %(run.id)s and planned_at is null)

-- name: release
update pgdrain.runs set planner_expires_at = null, plan_requested_at = null
where id = %(run.id)s and planner_token = %(run.token)s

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

-- name: count_results
select count(*) as n from pgdrain.planned_tables where run_id = %(id)s

-- name: forget_results
delete from pgdrain.planned_tables where run_id = %(id)s

-- name: recover
-- Frees the runs whose planner died, and those whose message never reached a worker.
update pgdrain.runs set plan_requested_at = null, planner_expires_at = null
where id in (select id from pgdrain.runs
             where planned_at is null and not is_over
               and coalesce(planner_expires_at,
                            plan_requested_at + make_interval(secs => %(seconds)s)) <= pgdrain.now()
             for no key update skip locked)

-- name: any_waits
select from pgdrain.working_runs w join pgdrain.runs r using (id)
where r.planned_at is null and not r.is_over and r.waiting_on is null
  and r.planner_expires_at is null
limit 1

-- name: add_warnings
update pgdrain.runs
set warnings = warnings || (select coalesce(jsonb_agg(one), '[]') from jsonb_array_elements(%(warnings)s) one
                            where not warnings @> jsonb_build_array(jsonb_build_object('code', one -> 'code')))
where id = %(id)s

-- name: finish
update pgdrain.runs
set target = %(target)s, estimated_rows = %(estimated_rows)s, planned_at = pgdrain.now(),
    waiting_on = null
where id = %(id)s and planned_at is null and state in ('running', 'draining')
