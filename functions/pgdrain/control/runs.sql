-- name: find
select *, pgdrain.now() as now,
       case when cutoff is not null and not is_over
            then pgdrain.held_back_by(id, name, holds_back is not null) end as held_back_by
from pgdrain.runs where id = %(id)s

-- name: lock
select from pgdrain.runs where id = %(id)s for no key update

-- name: latest_id
-- A run that is not over comes first: it is the one that an operator means.
select coalesce(
    (select id from pgdrain.runs where lane = %(lane)s and not is_over
     order by in_line, id desc limit 1),
    (select max(id) from pgdrain.runs where lane = %(lane)s and state <> 'skipped'),
    (select max(id) from pgdrain.runs where lane = %(lane)s)) as id

-- name: last_skipped
select in_batches, slot, last_slot, reason from pgdrain.runs
where lane = %(lane)s and state = 'skipped' order by id desc limit 1

-- name: unfinished_ids
select id from pgdrain.runs where not is_over order by in_line, in_batches desc, id limit %(most)s

-- name: unfinished_by_name
select id as run_id, name, state from pgdrain.runs
where not is_over and name = any(%(names)s::text[]) order by id

-- name: unfinished_id
select id from pgdrain.runs
where lane = %(lane)s and not is_over and (state <> 'stalled' or %(or_stalled)s)
order by state = 'stalled', id desc limit 1

-- name: count_unfinished
select count(*) as n from pgdrain.runs where lane = %(lane)s and not is_over and state <> 'stalled'

-- name: latest_cutoff
-- Subtracting months does not keep times in order: 31 March 00:00 minus a month is earlier than
-- 30 March 23:00 minus a month. So subtract from both the slot and now, and take the earlier.
select least(%(slot)s - %(keep)s::interval, pgdrain.now() - %(keep)s::interval) as cutoff

-- name: slot_has_run
select from pgdrain.runs
where schedule_id = %(schedule_id)s and slot = %(slot)s
  and state <> 'skipped' and (in_batches or state <> 'failed')

-- name: slots_to_redo
-- Slots that failed or were skipped. They need not match the cron expression, which may have
-- changed since, and next_run_at may have been set by hand.
select slot from pgdrain.runs
where lane = %(lane)s and schedule_id is not null and slot between %(first)s and %(last)s
  and (state = 'failed' or (state = 'skipped' and %(first)s = %(last)s))

-- name: has_new_payload
select coalesce(s.payload, r.spec -> 'payload') is distinct from r.payload as has_new_payload
from pgdrain.runs r join pgdrain.cron_schedules s on (s.id, s.type) = (r.schedule_id, r.name)
where r.id = %(id)s

-- name: jobs_failed_since
select r.id, r.lane, r.state, coalesce(r.reason, g.error) as error
from pgdrain.runs r join pgdrain.ranges g on g.run_id = r.id
where not r.in_batches and (not r.is_over or (r.needs_person and r.finished_at >= %(since)s))
  and g.leased_at >= %(since)s and g.state not in ('done', 'leased')
  and coalesce(r.reason, g.error) is not null
order by r.id

-- name: follow_job
-- A mended job must reach the runs that wait to be tried again.
update pgdrain.runs set spec = %(spec)s, search_path = %(search_path)s
where name = %(name)s and not is_over

-- name: dismiss
-- Also dismisses the earlier runs that ended the same way, so that one `cancel` clears the alarm.
update pgdrain.runs set needs_person = false
where lane = %(lane)s and needs_person and id <= %(id)s and state = %(state)s

-- name: dismiss_earlier
-- A complete drain makes up for all earlier ones. A job's run makes up only for its own slot.
update pgdrain.runs set needs_person = false
where lane = %(lane)s and needs_person and id < %(id)s
  and (cutoff is not null or schedule_id is null or slot = %(slot)s)

-- name: dismiss_all
update pgdrain.runs set needs_person = false where name = %(name)s and needs_person

-- name: attend
update pgdrain.runs set attended_until = pgdrain.now() + interval '10 seconds'
where id = (select id from pgdrain.runs
            where id = %(id)s
              and coalesce(attended_until < pgdrain.now() + interval '8 seconds', true)
            for no key update skip locked)

-- name: leave
update pgdrain.runs set attended_until = null where id = %(id)s

-- name: trim
-- The old runs' ranges are deleted first, 20,000 at a time, so that no cascade takes long.
-- A run that ended while the clock was behind has a finished_at before its created_at.
with old as (
    select id from pgdrain.runs
    where is_over and finished_at < least(pgdrain.now(), pgdrain.worker_now()) - %(history)s::interval
      and created_at < pgdrain.now() - %(history)s::interval
    order by finished_at limit 10000
), ranges as (
    delete from pgdrain.ranges
    where id in (select id from pgdrain.ranges where run_id = any(array(select id from old))
                 limit 20000 for update skip locked)
    returning id
), runs as (
    delete from pgdrain.runs
    where (select count(*) from ranges) < 20000
      and id in (select id from pgdrain.runs where id = any(array(select id from old))
                 for update skip locked)
    returning case when not in_batches and state <> 'skipped' then slot end as slot, finished_at
)
update pgdrain.settings
set trimmed_to = greatest(trimmed_to, (select max(slot) from runs)),
    history_gone_to = greatest(history_gone_to, (select max(finished_at) from runs))
where exists (select from runs)

-- name: unsettled
select id, name, cutoff from pgdrain.runs r
where not is_over and state in ('running', 'draining')
  and id = coalesce(%(run_id)s, id)
  and not exists (select from pgdrain.ranges
                  where run_id = r.id and state in ('pending', 'queued', 'leased'))

-- name: join
-- A second command relies on this run. So it is not discarded, and its wait for a lock starts anew.
update pgdrain.runs set resumed_at = pgdrain.now() where id = %(id)s and planned_at is null

-- name: discard
delete from pgdrain.runs where id = %(id)s and (planned_at is not null or resumed_at <= created_at)

-- name: drop_window
update pgdrain.runs
set spec = spec - 'window',
    opens_at = case when opens_at > pgdrain.now() then pgdrain.now() else opens_at end,
    wait_until = case when opens_at > pgdrain.now() then pgdrain.now() else wait_until end,
    waiting_on = case when opens_at > pgdrain.now() then null else waiting_on end
where id = %(id)s and spec ? 'window' and not is_over

-- name: is_idle
-- No run is unfinished, no lease is out, no archive is open, and no schedule is due.
select not exists (select from pgdrain.runs where not is_over)
       and not exists (select from pgdrain.ranges where state = 'leased')
       and not exists (select from pgdrain.open_archives)
       and not exists (select from pgdrain.cron_schedules
                       where is_active and error is null
                         and coalesce(next_run_at, '-infinity') <= pgdrain.now())
