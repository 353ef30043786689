-- name: create
-- With `in_line`, the run waits if an earlier run of its lane is not over. Its first range is a
-- job's only one. For a run in batches, its work is to plan the others, which then replace it.
with line as (
    select %(in_line)s and exists (
        select from pgdrain.runs
        where lane = coalesce(%(schedule_id)s, %(name)s) and not is_over and state <> 'stalled'
    ) as waits
), created as (
    insert into pgdrain.runs (name, kind, in_batches, schedule_id, slot, state, spec, search_path, payload,
                              cutoff, full_cutoff, in_line, stopped_at, planned_at, deadline_at)
    select name, kind, %(in_batches)s, %(schedule_id)s, %(slot)s, 'running', spec, search_path,
           coalesce((select payload from pgdrain.cron_schedules where id = %(schedule_id)s),
                    spec -> 'payload'),
           %(cutoff)s, %(full_cutoff)s, line.waits,
           case when line.waits or (select paused_at is not null from pgdrain.settings)
                then pgdrain.now() end,
           case when not %(in_batches)s then pgdrain.now() end,
           pgdrain.now() + pgdrain.duration(spec, 'deadline')
    from pgdrain.definitions, line where name = %(name)s
    on conflict (schedule_id, slot) where state <> 'skipped' and (in_batches or state <> 'failed')
    do nothing
    returning id
), first_range as (
    insert into pgdrain.ranges (run_id) select id from created
)
select id from created

-- name: record_skipped
insert into pgdrain.runs (name, kind, in_batches, schedule_id, slot, last_slot, state, reason, spec,
                          search_path, cutoff, deadline_at, finished_at)
select name, kind, %(slots.in_batches)s, %(schedule_id)s, %(slots.slot)s, %(slots.last_slot)s, 'skipped',
       %(slots.reason)s, '{}', search_path, %(slots.slot)s::timestamptz - pgdrain.duration(spec, 'keep'),
       pgdrain.now(), pgdrain.now()
from pgdrain.definitions where name = %(name)s

-- name: create_planned
insert into pgdrain.runs (name, kind, slot, state, spec, search_path, target, estimated_rows,
                          planned_at, stopped_at, deadline_at)
select %(name)s, %(kind)s, pgdrain.now(), 'running', %(spec)s, %(search_path)s, %(target)s,
       %(estimated_rows)s, pgdrain.now(),
       case when paused_at is not null then pgdrain.now() end,
       pgdrain.now() + coalesce(pgdrain.duration(%(spec)s, 'deadline'), '1 day')
from pgdrain.settings
returning id

-- name: move
update pgdrain.runs
set state = %(to)s, needs_person = %(needs_person)s,
    reason = %(reason.text)s::text || coalesce(' ' || %(reason.sql)s, ''),
    reason_code = %(reason.code)s, reason_sql = %(reason.sql)s,
    finished_at = case when is_ending then pgdrain.now() end,
    waiting_on = case when not is_ending then waiting_on end
from cast(%(to)s in ('complete', 'failed', 'cancelled') as bool) is_ending
where id = any(%(ids)s::bigint[]) and state = any(%(states)s::text[])
returning id, lane

-- name: advance_lines
-- Lets the oldest run of each lane stop waiting.
update pgdrain.runs set in_line = false
where id in (
    select id from pgdrain.runs
    where in_line and id in (select min(id) from pgdrain.runs
                             where not is_over and state <> 'stalled'
                               and (%(lanes)s::text[] is null or lane = any(%(lanes)s))
                             group by lane)
    for no key update skip locked)

-- name: sync_clocks
-- Stops the deadline's clock of each run that may not work, and gives the time back afterwards.
update pgdrain.runs
set stopped_at = case when stopped_at is null then pgdrain.now() end,
    deadline_at = deadline_at + coalesce(pgdrain.now() - stopped_at, '0'),
    stopped_for = stopped_for + coalesce(pgdrain.now() - stopped_at, '0'),
    resumed_at = pgdrain.now()
where id in (
    select id from pgdrain.runs
    where not is_over and (%(lanes)s::text[] is null or lane = any(%(lanes)s))
      and (stopped_at is not null) <> (
          state in ('held', 'paused', 'stalled') or in_line
          or coalesce(opens_at > pgdrain.now(), false)
          or (select paused_at is not null from pgdrain.settings)
          or (cutoff is not null
              and pgdrain.held_back_by(id, name, holds_back is not null) is not null))
    for no key update skip locked)

-- name: handed_out
-- The running runs that have no pending range left, and the draining runs that have one again.
select id, state from pgdrain.runs r
where not is_over and state in ('running', 'draining') and planned_at is not null
  and id = coalesce(%(run_id)s, id)
  and (state = 'running') <> exists (select from pgdrain.ranges
                                     where run_id = r.id and state = 'pending')
for no key update skip locked

-- name: overdue
select id, spec, waiting_on from pgdrain.runs
where not is_over and state in ('running', 'draining')
  and stopped_at is null and deadline_at <= pgdrain.now()
for no key update skip locked

-- name: created_ahead
select id from pgdrain.runs
where not is_over and created_at > pgdrain.now() + %(margin)s::interval
for no key update skip locked

-- name: stalled_up_to
select id from pgdrain.runs
where lane = %(lane)s and not is_over and state = 'stalled' and cutoff <= %(cutoff)s
