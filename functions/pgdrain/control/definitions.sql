-- name: lock
-- Whoever creates a run holds this lock, so that neither `apply` nor another creator slips in between.
select * from pgdrain.definitions where name = %(name)s for no key update

-- name: lock_all
select * from pgdrain.definitions order by name for update

-- name: with_schedules
select d.*, s.cron_expression, s.is_active,
       case when s.next_run_at between 'epoch' and '9999-01-01' then s.next_run_at end
           as next_run_at,
       s.next_run_at as due_at
from pgdrain.definitions d
left join pgdrain.cron_schedules s on s.id = d.name and s.from_config
order by d.kind desc, d.name

-- name: listing
select * from pgdrain.definitions where coalesce(spec ? %(key)s, true) order by name

-- name: matches
select from pgdrain.definitions where name = %(name)s and spec = %(spec)s

-- name: put
-- drained_to holds for as long as the policy picks its rows in the same way.
insert into pgdrain.definitions as d (name, kind, spec, search_path)
values (%(name)s, %(kind)s, %(spec)s, %(search_path)s)
on conflict (name) do update
set kind = excluded.kind, spec = excluded.spec, search_path = excluded.search_path,
    approved = false, applied_at = pgdrain.now(),
    drained_to = case when %(same_rows)s then d.drained_to end

-- name: remove
delete from pgdrain.definitions where name = %(name)s

-- name: approve
update pgdrain.definitions set approved = true where name = %(name)s

-- name: note_complete
update pgdrain.definitions
set drained_to = greatest(case when drained_to <= pgdrain.now() then drained_to end, %(cutoff)s),
    approved = approved or %(full_cutoff)s
where name = %(name)s
