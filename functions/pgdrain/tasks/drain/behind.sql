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
