-- name: note_started
update pgdrain.runs set started_by = %(by)s where id = any(%(ids)s::bigint[])

-- name: note_approved
update pgdrain.runs set approved_by = %(by)s, approved_at = pgdrain.now()
where id = %(id)s and approved_at is null

-- name: entries
select r.id as run_id, r.name, r.kind, r.schedule_id as schedule, r.state, r.slot, r.cutoff,
       r.target ->> 'label' as "table", r.created_at as started_at, r.finished_at, r.started_by,
       r.spec ->> 'keep' as keep, r.full_cutoff, r.approved_by, r.approved_at, r.reason, g.partitions_removed,
       case when r.spec ? 'scrub' or r.cutoff is null then 0 else g.own end as rows_deleted,
       case when r.spec ? 'scrub' then g.own else 0 end as rows_scrubbed,
       o.rows_restored, o.child_rows, o.archived_rows_removed,
       (select count(*) from pgdrain.blocked_rows where run_id = r.id) as rows_blocked,
       (select location from pgdrain.archives where run_id = r.id and opened_at is not null) as archive
from (select * from pgdrain.runs
      where (%(name)s::text is null or %(name)s in (name, lane) or name = 'restore:' || %(name)s)
        and coalesce(coalesce(finished_at, 'infinity') >= %(since)s, true)
        and (%(jobs_too)s or in_batches)
        and id < coalesce(%(before)s::bigint, 9223372036854775807)
      order by id desc limit %(most)s) r,
lateral (select coalesce(sum(rows_deleted), 0)::bigint as own,
                count(*) filter (where outcome in ('dropped', 'detached')) as partitions_removed
         from pgdrain.ranges where run_id = r.id) g,
-- A child's count is under its name with its schema. A key that starts with a dot is no table's.
lateral (select coalesce(sum(value::bigint) filter (where key = 'restored'), 0)::bigint as rows_restored,
                coalesce(sum(value::bigint) filter (where key = 'archived rows'), 0)::bigint as archived_rows_removed,
                coalesce(sum(value::bigint) filter (where key ~ '^[^.].*[.]'), 0)::bigint as child_rows
         from pgdrain.ranges, jsonb_each(other_rows) where run_id = r.id) o
order by r.id desc

-- name: first_start
select created_at from pgdrain.runs order by id limit 1

-- name: gone_to
select history_gone_to from pgdrain.settings where history_gone_to >= coalesce(%(since)s, history_gone_to)

-- name: furthest_complete
with complete as not materialized (
    select * from pgdrain.runs where lane = %(name)s and cutoff is not null and state = 'complete'
)
select id, cutoff, slot, first_xid,
       exists (select from pgdrain.definitions
               where name = r.name and spec = r.spec and search_path = r.search_path)
           and not exists (select from pgdrain.blocked_rows where run_id = r.id)
           and not exists (select from pgdrain.exemptions
                           where least(removed_at, until) between r.created_at and pgdrain.now())
           as was_clean
from complete r
where id >= coalesce((select max(id) from complete where full_cutoff), 0)
order by cutoff desc, id desc limit 1
