-- name: demand
select r.id, r.in_batches,
       count(*) filter (where g.state = 'queued') as queued,
       count(*) filter (where g.state = 'pending') as pending,
       count(*) filter (where g.leased_at > pgdrain.now() - make_interval(secs => %(seconds)s))
           as claimed_lately
from pgdrain.working_runs r join pgdrain.ranges g on g.run_id = r.id
where coalesce(r.wait_until <= pgdrain.now(), true)
  and case when r.in_batches then not %(jobs_only)s else g.available_at <= pgdrain.now() end
group by r.id, r.in_batches
order by r.id

-- name: queue
update pgdrain.ranges set state = 'queued', publication = publication + 1, sent_at = null
where id in (select g.id
             from unnest(%(run_ids)s::bigint[], %(counts)s::bigint[]) wanted (run_id, n),
                  lateral (select id from pgdrain.ranges
                           where run_id = wanted.run_id and state = 'pending'
                           order by id limit wanted.n for no key update skip locked) g)

-- name: unsent_ranges
-- Interleaved, so that no run's messages all lie behind another's.
select g.id as range_id, g.run_id, g.publication, r.name as policy,
       case when isfinite(r.cutoff) then r.cutoff end as cutoff,
       least(greatest(r.deadline_at, 'epoch'), '9999-01-01') as deadline, g.lo, g.hi
from pgdrain.runs r join pgdrain.ranges g on g.run_id = r.id
where not r.is_over and g.state in ('queued', 'quarantined') and g.sent_at is null
order by row_number() over (partition by r.id order by g.id), r.in_batches, r.id

-- name: mark_sent
update pgdrain.ranges set sent_at = pgdrain.now()
where id in (select id from pgdrain.ranges
             where (id, publication) in (
                 select * from unnest(%(ids)s::bigint[], %(publications)s::int[]))
             for no key update skip locked)

-- name: recover_overdue
update pgdrain.ranges set state = 'pending'
where id in (select g.id from pgdrain.runs r join pgdrain.ranges g on g.run_id = r.id
             where not r.is_over and g.state = 'queued'
               and g.sent_at < pgdrain.now() - make_interval(secs => %(seconds)s)
             for no key update of g skip locked)

-- name: about_runs
select 0 as range_id, id as run_id, 0 as publication, name as policy,
       case when isfinite(cutoff) then cutoff end as cutoff,
       least(greatest(deadline_at, 'epoch'), '9999-01-01') as deadline,
       null::jsonb as lo, null::jsonb as hi
from pgdrain.runs where id = any(%(ids)s::bigint[]) order by id
