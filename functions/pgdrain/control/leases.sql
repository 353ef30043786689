-- name: oldest_job
-- With `unsent`, a job whose message was sent in the last 10 seconds is left to that message.
select g.id
from pgdrain.runs r join pgdrain.ranges g on g.run_id = r.id
where not r.in_batches and not r.is_over and not r.in_line and r.state in ('running', 'draining')
  and r.id = coalesce(%(run_id)s, r.id) and coalesce(r.wait_until <= pgdrain.now(), true)
  and g.state in ('pending', 'queued') and g.available_at <= pgdrain.now()
  and (g.state = 'pending' or not %(unsent)s or g.sent_at < pgdrain.now() - interval '10 seconds')
  and (select extract(epoch from coalesce(pgdrain.duration(spec, 'timeout'), '0'))
       from pgdrain.working_runs where id = g.run_id) < %(seconds_left)s
order by r.id limit 1
for no key update of g skip locked

-- name: next_range
-- The run is picked at random, so that drains share the workers. `unsent` leaves out the ranges that
-- have a message, and those that have failed and so should get one.
select g.id
from (select id from pgdrain.working_runs
      where in_batches and id = coalesce(%(run_id)s, id) and (planned_at is null or not %(plans_only)s)
        and coalesce(wait_until <= pgdrain.now(), true)
      order by random()) r,
     lateral (select id from pgdrain.ranges
              where run_id = r.id and state in ('pending', 'queued')
                and available_at <= pgdrain.now()
                and (not %(unsent)s or (state = 'pending' and attempts = 0))
              order by id limit 1 for no key update skip locked) g
limit 1

-- name: others_wait
select from pgdrain.working_runs r join pgdrain.ranges g on g.run_id = r.id
where g.state = 'queued' or (g.state = 'pending' and r.id <> %(run_id)s)
limit 1

-- name: count_in_the_queue
select count(*) from pgdrain.working_runs r join pgdrain.ranges g on g.run_id = r.id
where g.state = 'queued'

-- name: coming_soon
select from pgdrain.working_runs w join pgdrain.runs r using (id)
join pgdrain.ranges g on g.run_id = r.id
where g.state in ('pending', 'queued') and r.waiting_on is null
  and g.available_at <= pgdrain.now() + case when r.in_batches then interval '1 min' else '0' end
limit 1

-- name: claim
-- Without `id`, it takes the next range of the run `of_run`.
update pgdrain.ranges g
set state = 'leased', token = token + 1, leased_at = pgdrain.now(),
    lease_expires_at = pgdrain.now() + make_interval(secs => %(lease)s)
                       + coalesce(pgdrain.duration(r.spec, 'timeout'), '0')
from pgdrain.runs r
where g.state in ('pending', 'queued') and r.id = g.run_id and g.id = coalesce(%(id)s, (
    select id from pgdrain.ranges
    where run_id = %(of_run)s and state in ('pending', 'queued') and available_at <= pgdrain.now()
      and (not %(unsent)s or (state = 'pending' and attempts = 0))
    order by id limit 1 for no key update skip locked))
returning g.id as range_id, g.run_id, g.token, %(lease)s::float as seconds, g.attempts, g.retry,
          g.leaf_id, coalesce(g.checkpoint, g.lo) as position, g.checkpoint_at, g.lo, g.hi,
          r.name, r.kind, r.in_batches, r.spec, r.search_path, r.slot, r.cutoff,
          (select schema_name from pgdrain.leaves where id = g.leaf_id) as schema,
          coalesce((select target from pgdrain.run_schemas
                    where run_id = r.id
                      and name = (select schema_name from pgdrain.leaves where id = g.leaf_id)),
                   r.target) as target,
          r.payload::text as payload, r.planned_at is not null as is_planned,
          g.sweep, g.rows_deleted, (select plan from pgdrain.leaves where id = g.leaf_id) as plan,
          (select batch_rows from pgdrain.leaves where id = g.leaf_id) as batch_rows

-- name: checkpoint
select checkpoint_at
from pgdrain.checkpoint(%(lease.range_id)s, %(lease.token)s, %(lease.seconds)s, %(position)s,
                        %(tally.own)s, %(tally.others)s, %(done)s, %(outcome)s) checkpoint_at
where checkpoint_at is not null

-- name: renew
update pgdrain.ranges
set lease_expires_at = pgdrain.now() + make_interval(secs => %(lease.seconds)s)
where id = %(lease.range_id)s and token = %(lease.token)s and state = 'leased'

-- name: release
update pgdrain.ranges
set state = 'pending', attempts = attempts + (%(error.code)s::text is not null)::int,
    error_class = coalesce(%(error.code)s, error_class), error = coalesce(%(error.text)s, error),
    lease_expires_at = null, available_at = pgdrain.now() + make_interval(secs => %(seconds)s)
where id = %(lease.range_id)s and token = %(lease.token)s and state = 'leased'

-- name: quarantine
update pgdrain.ranges
set state = 'quarantined', poison_message_id = %(message_id)s, quarantined_at = pgdrain.now(),
    publication = publication + (%(message_id)s::text is null)::int,
    sent_at = case when %(message_id)s::text is not null then coalesce(sent_at, pgdrain.now()) end
where id = %(id)s and state = 'pending'

-- name: expired
-- Locked rows are skipped: their workers are in mid-batch.
select g.id as range_id, g.run_id, g.token, g.attempts, r.spec,
       coalesce(g.leased_at, g.lease_expires_at) as leased_at,
       coalesce(g.checkpoint_at >= g.leased_at, false) or r.is_over as blameless
from pgdrain.ranges g join pgdrain.runs r on r.id = g.run_id
where g.state = 'leased' and g.lease_expires_at <= pgdrain.now()
  and g.id = coalesce(%(id)s, g.id)
for no key update of g skip locked
