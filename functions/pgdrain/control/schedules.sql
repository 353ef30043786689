-- name: due
select id, type from pgdrain.cron_schedules
where is_active and error is null and coalesce(next_run_at, '-infinity') <= pgdrain.now()
order by coalesce(next_run_at, '-infinity')
limit %(most)s

-- name: lock_if_due
-- Anyone may write these times. They are kept within the years that a cron expression can cover.
select id, type, from_config, cron_expression, timezone, pgdrain.now() as now,
       least(greatest(starts_at, 'epoch'), '9000-01-01') as starts_at,
       case when next_run_at is not null then greatest(next_run_at, 'epoch') end as next_run_at,
       exists (select from pgdrain.definitions where name = s.id and name <> s.type) as id_is_taken
from pgdrain.cron_schedules s
where id = %(id)s and type = %(type)s and is_active and error is null
  and coalesce(next_run_at, '-infinity') <= pgdrain.now()
for no key update skip locked

-- name: advance
update pgdrain.cron_schedules
set next_run_at = %(next_run_at)s,
    last_run_at = greatest(last_run_at, %(last_run_at)s),
    skipped_at = case when %(skipped)s then pgdrain.now() end
where id = %(id)s

-- name: mark_invalid
update pgdrain.cron_schedules set error = %(error)s where id = %(id)s

-- name: retry_invalid
-- `apply` may just have added the job that an invalid row names.
update pgdrain.cron_schedules set error = null, next_run_at = null, starts_at = pgdrain.now()
where error is not null and type = any(%(names)s)

-- name: restart_applications
-- An application's rows follow their job when it is enabled again or changes its zone.
update pgdrain.cron_schedules set next_run_at = null, starts_at = pgdrain.now()
where not from_config and type = %(name)s
  and ((%(enabled_again)s and coalesce(next_run_at, '-infinity') <= pgdrain.now())
       or (%(new_zone)s and timezone is null and next_run_at is distinct from 'infinity'))

-- name: put
insert into pgdrain.cron_schedules as s
    (id, type, payload, cron_expression, timezone, is_active, from_config, next_run_at)
values (%(name)s, %(name)s, %(payload)s, %(spec.schedule)s, %(spec.timezone)s, %(spec.enabled)s,
        true, %(next)s)
on conflict (id) do update
set type = excluded.type, payload = excluded.payload,
    cron_expression = excluded.cron_expression, timezone = excluded.timezone,
    is_active = case when %(toggled)s then excluded.is_active else s.is_active end
where s.from_config

-- name: fill_next
update pgdrain.cron_schedules set next_run_at = %(next)s where id = %(id)s and next_run_at is null

-- name: remove_others
delete from pgdrain.cron_schedules where from_config and id <> all(%(names)s)

-- name: set_active
update pgdrain.cron_schedules set is_active = %(active)s where id = %(id)s

-- name: listing
-- Anyone may write these times, and Python's years end at 1 and 9999.
select s.id, s.type, s.cron_expression,
       coalesce(s.timezone, d.spec ->> 'timezone', 'UTC') as timezone,
       s.is_active, coalesce(d.enabled, true) as enabled, s.from_config, s.error,
       case when s.last_run_at between 'epoch' and '9999-01-01' then s.last_run_at end
           as last_run_at,
       to_json(case when s.next_run_at < 'epoch' then 'epoch'
                    when s.next_run_at > '9999-01-01' then 'infinity'
                    else s.next_run_at end) #>> '{}' as next_run_at,
       exists (select from pgdrain.definitions where name = s.id and name <> s.type) as id_is_taken
from pgdrain.cron_schedules s
left join pgdrain.definitions d on d.name = s.type
where %(id)s::text is null or s.id = %(id)s
order by s.id

-- name: unchecked
-- Rows that no tick has checked yet, and those whose job has gone since one did.
select id, type, from_config, cron_expression, timezone, starts_at, next_run_at,
       pgdrain.now() as now,
       exists (select from pgdrain.definitions where name = s.id and name <> s.type) as id_is_taken
from pgdrain.cron_schedules s
where is_active and error is null
  and (coalesce(next_run_at, '-infinity') <= pgdrain.now()
       or type not in (select name from pgdrain.definitions))
order by type in (select name from pgdrain.definitions), next_run_at nulls first
limit %(most)s

-- name: in_trouble
select id, error from pgdrain.cron_schedules s
where is_active and (error is not null or skipped_at is not null)
  and (error is not null or not exists (
      select from pgdrain.runs
      where lane = s.id and state = 'complete' and finished_at > s.skipped_at))
order by id

-- name: count_overdue
select count(*) as n from pgdrain.cron_schedules
where is_active and error is null and coalesce(next_run_at, '-infinity') > '-infinity'
  and coalesce(next_run_at, '-infinity') < pgdrain.now() - make_interval(secs => %(seconds)s)

-- name: most_overdue
select id, extract(epoch from pgdrain.now() - greatest(next_run_at, 'epoch'))::float as seconds
from pgdrain.cron_schedules
where is_active and error is null and coalesce(next_run_at, '-infinity') > '-infinity'
  and coalesce(next_run_at, '-infinity') <= pgdrain.now()
order by coalesce(next_run_at, '-infinity')
limit 1
