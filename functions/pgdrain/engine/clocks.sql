-- name: read
select pgdrain.now() as database, pgdrain.worker_now() as worker

-- name: restart_schedules
-- A next_run_at in the future may have been set by hand. The other three times show a clock jump.
update pgdrain.cron_schedules
set next_run_at = case when next_run_at <= pgdrain.now() or next_run_at = 'infinity'
                       then next_run_at end,
    starts_at = pgdrain.now(),
    last_run_at = case when last_run_at <= pgdrain.now() then last_run_at end,
    skipped_at = case when skipped_at <= pgdrain.now() then skipped_at end
where id in (select id from pgdrain.cron_schedules
             where is_active and greatest(starts_at, last_run_at, skipped_at)
                                 > pgdrain.now() + %(margin)s::interval
             limit 5000 for no key update skip locked)
returning id

-- name: mend_other_times
-- A drained_to in the future would make the retention lag read as zero until the clock caught up.
-- A policy that has no complete run is behind by the time since it was applied.
with leases as (
    update pgdrain.ranges set lease_expires_at = pgdrain.now()
    where id in (select id from pgdrain.ranges
                 where state = 'leased' and leased_at > pgdrain.now() + %(margin)s::interval
                 for no key update skip locked)
), ahead as (
    select name, cutoff from pgdrain.runs
    where is_over and finished_at > pgdrain.now() + %(margin)s::interval
)
update pgdrain.definitions
set drained_to = case when (name, drained_to) in (table ahead) then null else drained_to end,
    applied_at = least(applied_at, pgdrain.now())
where name in (select name from pgdrain.definitions
               where (name, drained_to) in (table ahead) or applied_at > pgdrain.now() + %(margin)s::interval
               for no key update skip locked)
