-- name: last_sweep
-- The first walk is sweep 0. Its start is put 5 seconds early, to take in another run's batch that
-- was in flight when this run was created.
select coalesce(g.sweep, 0) as sweep, coalesce(g.rows_deleted, 0)::bigint as rows_deleted,
       case when g.sweep > 0 then g.created_at else r.created_at - interval '5 seconds' end
           as began_at
from pgdrain.runs r
left join (select sweep, sum(rows_deleted) as rows_deleted, min(created_at) as created_at
           from pgdrain.ranges where run_id = %(run_id)s and retry = 0
           group by sweep order by sweep desc limit 1) g on true
where r.id = %(run_id)s

-- name: targets
select target from pgdrain.run_targets where run_id = %(run_id)s

-- name: runs_beside
-- The other drains that have deleted rows since the given time. One is at work if a worker holds
-- one of its ranges, or if it sweeps too and is the older, which goes first.
with own as (select created_at from pgdrain.runs where id = %(id)s)
select o.name, coalesce(changed.deletes_from, '{}') as deletes_from,
       coalesce(changed.updates, '{}') as updates,
       exists (select from pgdrain.ranges
               where run_id = o.id and state = 'leased' and lease_expires_at > pgdrain.now())
           or (o.holds_back is not null and o.id < %(id)s and o.waiting_on is null
               and exists (select from pgdrain.working_runs where id = o.id)) as is_at_work
from pgdrain.runs o, lateral (
    select array_agg(relid::bigint) filter (where not is_update) as deletes_from,
           array_agg(relid::bigint) filter (where is_update) as updates
    from pgdrain.run_targets t,
         lateral (values ('$.oid', t.target ? 'scrub'), ('$.children[*].oid', false),
                         ('$.unlink[*].oid', true)) paths (path, is_update),
         jsonb_path_query(t.target, path::jsonpath) relid
    where t.run_id = o.id and t.target ->> 'oid' ~ '^[0-9]{1,10}$'
) changed
where o.id in (select id from pgdrain.runs where kind = 'policy' and not is_over
               union all
               select id from pgdrain.runs
               where kind = 'policy' and is_over and finished_at >= (table own))
  and o.id <> %(id)s
  and exists (select from pgdrain.ranges
              where run_id = o.id and (rows_deleted > 0 or other_rows <> '{}')
                and checkpoint_at >= %(since)s)
order by o.id

-- name: hold_back
update pgdrain.runs set holds_back = array(select distinct unnest(holds_back || %(names)s::text[]))
where id = %(id)s

-- name: add
-- Copies the ranges of each table's latest plan. The last gets no upper bound, to take in new pages,
-- and ranges of pages grow to leave no gap. Without `every_walk`, only the walks that depend on
-- ctids are repeated.
insert into pgdrain.ranges (run_id, leaf_id, sweep, lo, hi)
select l.run_id, l.id, %(sweep)s,
       case l.walk when 'pages' then coalesce(lag(g.hi) over in_order, '[0, 0]') else g.lo end,
       case when lead(g.id) over in_order is not null then g.hi end
from pgdrain.leaves l
left join pgdrain.ranges g on (g.run_id, g.leaf_id, g.retry, g.sweep) = (l.run_id, l.id, 0, 0)
where l.id in (select max(id) from pgdrain.leaves where run_id = %(run_id)s group by relid)
  and l.walk in ('pages', 'key', 'expiry')
  and (%(every_walk)s
       or (g.id is not null and (l.walk = 'pages' or l.plan #>> '{key,0,name}' = 'ctid')))
window in_order as (partition by l.id order by g.id)
order by l.id, g.id
