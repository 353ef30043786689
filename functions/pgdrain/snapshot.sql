-- name: working_ages
select r.id, r.spec ->> 'deadline' as deadline,
       extract(epoch from pgdrain.duration(r.spec, 'deadline'))::float as deadline_seconds,
       pgdrain.seconds_since(greatest(r.resumed_at, r.opens_at, g.oldest)) as oldest_range,
       pgdrain.seconds_since(greatest(r.resumed_at, r.opens_at, r.plan_progress_at, g.latest))
           as checkpoint
from pgdrain.working_runs w join pgdrain.runs r using (id),
     lateral (select min(created_at) filter (where state <> 'done') as oldest,
                     -- A job has no checkpoints: it is late only once its lease is.
                     greatest(max(checkpoint_at),
                              max(lease_expires_at) filter (where not r.in_batches)) as latest
              from pgdrain.ranges where run_id = r.id) g
where coalesce(r.opens_at <= pgdrain.now(), true)
order by r.id

-- name: runs_in_trouble
-- A run that is past its deadline counts as failed, even before a tick has recorded that.
select r.id,
       case when r.state in ('running', 'draining') and r.stopped_at is null
                 and r.deadline_at <= pgdrain.now() then 'failed' else r.state end as state,
       pgdrain.seconds_since(r.stopped_at) as stopped_seconds,
       (select count(*) from pgdrain.ranges
        where run_id = r.id and state = 'quarantined' and not r.is_over) as quarantined,
       (select count(*) from pgdrain.blocked_rows
        where run_id = r.id and r.state = 'complete') as blocked
from pgdrain.runs r
where r.id in (
    select id from pgdrain.runs where needs_person
    union all
    select id from pgdrain.runs o
    where not is_over and (state in ('held', 'paused')
                           or (stopped_at is null and deadline_at <= pgdrain.now()) or exists (
        select from pgdrain.ranges where run_id = o.id and state = 'quarantined')))
order by r.id
