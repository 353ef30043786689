-- name: listing
select *, owner && (select pgdrain.addresses(%(route)s)) as is_own, expiry as expires_at,
       coalesce(expiry <= least(pgdrain.now(), pgdrain.worker_now()), false) as has_expired,
       coalesce(held_under = (select pgdrain.holds_mark()), false) as is_held
from pgdrain.archive_folders,
     lateral (select case when ended_at + keep is not null then greatest(ended_at + keep, safe_until) end as expiry) e
where run_id = coalesce(%(run_id)s, run_id) and coalesce(policy = %(policy)s, true) order by run_id desc

-- name: since
select applied_at from pgdrain.migrations where version = 10

-- name: expiry
select %(ended_at)s::timestamptz + %(keep)s::interval as expires_at

-- name: greet
update pgdrain.archive_folders set owner = array(select distinct unnest(owner || mine))
from pgdrain.addresses(%(route)s) mine
where run_id in (select run_id from pgdrain.archive_folders
                 where owner && mine and not owner @> mine and removed_at is null
                 for no key update skip locked)

-- name: adopt
insert into pgdrain.archive_folders as f (run_id, started_at, name, policy, location, owner, ended_at)
values (%(run_id)s, %(started_at)s, split_part(%(location)s, '/', -1), %(policy)s, %(location)s,
        pgdrain.addresses(%(route)s), %(ended_at)s)
on conflict (run_id) do update
set policy = excluded.policy, location = excluded.location, owner = excluded.owner,
    ended_at = coalesce(f.ended_at, excluded.ended_at), checked_at = null, removed_at = null, is_disowned = false
where f.name = excluded.name

-- name: follow_the_config
with wanted as (
    select run_id, case when spec ? 'archive' then (spec ->> 'archive_keep')::interval else keep end as keep
    from pgdrain.archive_folders left join pgdrain.definitions d on d.name = policy where removed_at is null
), changed as (
    update pgdrain.archive_folders f
    set keep = wanted.keep, checked_at = null,
        safe_until = case when wanted.keep < coalesce(f.keep, '10000 years')
                          then pgdrain.now() + least(wanted.keep, '1 day') else safe_until end
    from wanted
    where f.run_id = wanted.run_id
      and (f.keep is distinct from wanted.keep or (checked_at is not null and held_under is null))
    returning f.*
)
select policy, count(*) as runs, max(safe_until) as at from changed
where ended_at + keep < safe_until and safe_until > pgdrain.now() group by policy order by policy

-- name: due
with ended as (
    update pgdrain.archive_folders f set ended_at = greatest(finished_at, created_at)
    from pgdrain.runs r join pgdrain.archives a on a.run_id = r.id
    where f.run_id = r.id and f.ended_at is null and f.location is not null and r.is_over
      and (a.is_closed or a.opened_at is null)
    returning f.*
)
select policy, array_agg(run_id order by run_id) as run_ids
from (select * from pgdrain.archive_folders where keep is not null and removed_at is null
      union all table ended) f
where ended_at + keep <= least(pgdrain.now(), pgdrain.worker_now())
  and coalesce(safe_until <= least(pgdrain.now(), pgdrain.worker_now()), true)
  and not exists (select from pgdrain.runs where lane = 'expire:' || policy and not is_over)
  and not exists (select from pgdrain.runs
                  where lane = 'restore:' || policy and not is_over and spec -> 'sources' ? location)
  and not exists (select from pgdrain.open_archives where run_id = f.run_id)
group by policy
having bool_or(coalesce(checked_at < pgdrain.now() - interval '1 day', true)
               or held_under <> (select pgdrain.holds_mark()))

-- name: take_turn
select where pg_try_advisory_xact_lock(1885824114, 3)

-- name: note_begun
update pgdrain.archive_folders set checked_at = pgdrain.now(), held_under = null
where run_id = any(%(run_ids)s::bigint[])

-- name: is_being_restored
select from pgdrain.runs where in_batches and not is_over and spec -> 'sources' ? %(location)s limit 1

-- name: note_kept
update pgdrain.archive_folders set checked_at = pgdrain.now(), held_under = %(held_under)s
where run_id = %(run_id)s

-- name: note_removed
with roots as (delete from pgdrain.split_roots where run_id = %(run_id)s)
update pgdrain.archive_folders set removed_at = pgdrain.now(), held_under = null where run_id = %(run_id)s
