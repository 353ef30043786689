-- name: add
insert into pgdrain.ranges (run_id, lo, hi)
select %(run_id)s, ends -> 0, ends -> 1
from jsonb_array_elements(%(bounds)s) with ordinality as each (ends, n) order by n

-- name: add_retries
insert into pgdrain.ranges (run_id, leaf_id, retry, lo, available_at)
select run_id,
       (select max(id) from pgdrain.leaves l where (l.run_id, l.relid) = (b.run_id, b.relid)),
       %(retry)s, to_jsonb(max(id) + 1), pgdrain.now() + make_interval(secs => %(seconds)s)
from pgdrain.blocked_rows b where run_id = %(run_id)s
group by run_id, relid

-- name: supersede
update pgdrain.ranges set state = 'done'
where id in (select id from pgdrain.ranges
             where run_id = %(run_id)s and leaf_id = %(leaf_id)s
               and state in ('pending', 'queued', 'quarantined')
             for no key update skip locked)

-- name: peek
select run_id, publication, state from pgdrain.ranges where id = %(id)s

-- name: lock
select g.state, g.publication, g.poison_message_id, r.is_over,
       case when g.sent_at is not null
            then extract(epoch from pgdrain.now() - greatest(g.sent_at, g.quarantined_at))::float
       end as quiet_seconds
from pgdrain.ranges g join pgdrain.runs r on r.id = g.run_id
where g.id = %(id)s for no key update of g

-- name: unqueue
update pgdrain.ranges set state = 'pending' where id = %(id)s and state = 'queued'

-- name: note_poison
update pgdrain.ranges set poison_message_id = %(message_id)s where id = %(id)s

-- name: reopen
with reopened as (
    update pgdrain.ranges
    set state = 'pending', attempts = 0, poison_message_id = null, available_at = pgdrain.now(),
        error_class = null, error = null
    where run_id = %(run_id)s and state = 'quarantined' and id = coalesce(%(id)s, id)
    returning id
), fresh_allowance as (
    update pgdrain.blocked_rows set range_id = null where range_id in (select id from reopened)
)
select id from reopened

-- name: totals
select count(*) as total,
       count(*) filter (where state = 'pending') as pending,
       count(*) filter (where state = 'queued') as queued,
       count(*) filter (where state = 'leased') as leased,
       count(*) filter (where state = 'done') as done,
       count(*) filter (where state = 'quarantined') as quarantined,
       coalesce(sum(rows_deleted), 0)::bigint as rows_deleted,
       coalesce(max(retry), 0) as retries,
       greatest(max(checkpoint_at), max(leased_at)) as worked_at,
       count(*) filter (where lease_expires_at > pgdrain.now()) as alive
from pgdrain.ranges where run_id = %(run_id)s

-- name: tally
select (select coalesce(sum(rows_deleted), 0)::bigint from pgdrain.ranges where run_id = %(run_id)s) as own,
       coalesce(jsonb_object_agg(key, n), '{}') as others
from (select key, sum(value::bigint) as n from pgdrain.ranges, jsonb_each(other_rows)
      where run_id = %(run_id)s group by key) each_name

-- name: freed_in_retry
select from pgdrain.ranges
where run_id = %(run_id)s and retry = %(retry)s and rows_deleted > 0 limit 1

-- name: in_error
select g.id as range_id, g.state, g.lo, g.hi, g.checkpoint, g.attempts, g.error_class, g.error,
       l.plan -> 'label' as "table", case when g.retry > 0 then 'retry' else l.walk end as walk,
       jsonb_path_query_array(l.plan -> l.walk, '$[*].name') as columns
from pgdrain.ranges g left join pgdrain.leaves l on l.id = g.leaf_id
where g.run_id = %(run_id)s and g.state <> 'done' and g.error is not null
order by g.state <> 'quarantined', g.id limit %(most)s

-- name: in_flight
select g.id, g.run_id, r.lane, r.in_batches, g.lease_expires_at > pgdrain.now() as alive,
       -pgdrain.seconds_since(g.lease_expires_at) as seconds
from pgdrain.ranges g join pgdrain.runs r on r.id = g.run_id
where g.state = 'leased' and (%(run_ids)s::bigint[] is null or r.id = any(%(run_ids)s))

-- name: wait_for_batch
-- An UPDATE, so that a batch that has taken its snapshot but not yet this lock fails and starts anew.
update pgdrain.ranges set token = token where id = %(id)s
