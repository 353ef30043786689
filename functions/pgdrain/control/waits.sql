-- name: may_work
select from pgdrain.working_runs where id = %(id)s and coalesce(wait_until <= pgdrain.now(), true)

-- name: wait
update pgdrain.runs
set waiting_on = %(waiting_on)s,
    wait_until = greatest(wait_until, pgdrain.now() + make_interval(secs => %(seconds)s))
where id = %(id)s and not is_over

-- name: working_in_batches
select id, kind, spec from pgdrain.working_runs where in_batches

-- name: wait_all
update pgdrain.runs
set waiting_on = %(waiting_on)s, wait_until = pgdrain.now() + make_interval(secs => %(seconds)s)
where id in (select id from pgdrain.runs where id = any(%(ids)s::bigint[]) and not is_over
             for no key update skip locked)

-- name: note_opening
update pgdrain.runs set opens_at = wait_until
where id in (select id from pgdrain.runs where id = any(%(ids)s::bigint[]) and not is_over
             for no key update skip locked)

-- name: stop_waiting
update pgdrain.runs set waiting_on = null where id = %(id)s and wait_until <= pgdrain.now()

-- name: back_off
-- A worker that fails while the run already waits does not double the wait again.
update pgdrain.runs
set (lock_backoff, wait_until, waiting_on) = (
    select wait, greatest(wait_until, pgdrain.now() + wait), %(waiting_on)s
    from least(case when wait_until > pgdrain.now() then coalesce(lock_backoff, '1 second')
                    else coalesce(2 * lock_backoff, '1 second') end, '1 minute') wait)
where id = %(id)s
returning extract(epoch from lock_backoff)::float as seconds

-- name: stop_backing_off
update pgdrain.runs set lock_backoff = null where id = %(id)s and lock_backoff is not null

-- name: book_time
-- Under max_rows_per_second, a run's workers share one timetable, which is booked up to paced_to.
-- This corrects the caller's last booking, books `seconds` more, and returns the wait until then.
update pgdrain.runs
set paced_to = greatest(paced_to + make_interval(secs => %(correction)s), pgdrain.now())
               + make_interval(secs => %(seconds)s)
where id = %(id)s
returning extract(epoch from paced_to - pgdrain.now())::float - %(seconds)s as wait

-- name: book_turn
select pgdrain.book_turn(%(timetable)s::regclass, %(seconds)s) as wait

-- name: note_work
-- A gap of over five seconds since the last note was no work.
update pgdrain.runs
set worked_for = worked_for + case when worked_at > pgdrain.now() - interval '5 seconds'
                                   then greatest(pgdrain.now() - worked_at, '0') else '0' end,
    worked_at = pgdrain.now(), slowed_by = %(slowed_by)s
where id in (select id from pgdrain.runs where id = %(id)s and not is_over
             for no key update skip locked)
returning true as is_noted
