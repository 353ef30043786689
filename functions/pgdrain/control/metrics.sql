-- name: ages
select r.id, r.spec ->> 'deadline' as deadline,
       extract(epoch from pgdrain.duration(r.spec, 'deadline'))::float as deadline_seconds,
       pgdrain.seconds_since(greatest(r.resumed_at, r.opens_at, g.oldest)) as oldest_range,
       pgdrain.seconds_since(greatest(r.resumed_at, r.opens_at, r.plan_progress_at, g.latest))
           as checkpoint
from pgdrain.working_runs w join pgdrain.runs r using (id),
     lateral (select min(created_at) filter (where state <> 'done') as oldest,
                     -- A job has no checkpoints: it is late only once its lease is.
                     greatest(max(checkpoint_at),
                              max(lease_expires_at) filter (where r.kind = 'job')) as latest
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

-- name: retention_lags
-- A cutoff in the future proves nothing.
select name,
       greatest(0, coalesce(
           case when drained_to between 'epoch' and pgdrain.now() then
               extract(epoch from pgdrain.now() - pgdrain.duration(spec, 'keep') - drained_to)::float
           end,
           pgdrain.seconds_since(applied_at))) as seconds,
       spec ->> 'max_behind' as max_behind, spec ->> 'schedule' as schedule,
       coalesce(spec ->> 'timezone', '') as timezone, coalesce(spec ->> 'deadline', '') as deadline
from pgdrain.definitions where kind = 'policy' and enabled
order by name

-- name: since_up_to_date
-- A policy was last up to date at the slot of its latest complete run at the full cutoff. One that
-- has only had runs with an earlier --cutoff is still new. If history has trimmed its runs, the
-- slot is worked out from the cutoff.
select d.name,
       pgdrain.seconds_since(coalesce(
           (select slot from pgdrain.runs
            where lane = d.name and kind = 'policy' and state = 'complete' and full_cutoff
              and cutoff <= d.drained_to and slot <= pgdrain.now()
            order by id desc limit 1),
           (select d.applied_at from pgdrain.runs
            where lane = d.name and kind = 'policy' and state = 'complete' and not full_cutoff
              and cutoff = d.drained_to
            limit 1),
           d.drained_to + pgdrain.duration(d.spec, 'keep'),
           d.applied_at)) as seconds
from pgdrain.definitions d
where d.name = any(%(names)s) and d.drained_to between 'epoch' and pgdrain.now()
