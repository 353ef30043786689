-- name: names
select name from pgdrain.run_schemas where run_id = %(run_id)s

-- name: count
select case when %(of_schemas)s then (select count(*) from pgdrain.run_schemas where run_id = %(run_id)s)
            else (select count(*) from pgdrain.planned_tables where run_id = %(run_id)s) end as n

-- name: add
with run as (
    update pgdrain.runs
    set tables_to_plan = %(total)s, plan_progress_at = pgdrain.now(), waiting_on = null
    where id = %(run_id)s and planned_at is null
    returning id
)
insert into pgdrain.run_schemas (run_id, name, target, tables, estimated_rows, hold, weights, refusal)
select id, %(name)s, %(target)s, %(tables)s, %(estimated_rows)s, %(hold)s, %(weights)s, %(refusal)s
from run
on conflict do nothing

-- name: planned
select case when name = '' then target end as target, tables, estimated_rows, hold, weights
from pgdrain.run_schemas where run_id = %(run_id)s order by name

-- name: tidy
with idle as (
    delete from pgdrain.run_schemas
    where run_id = %(run_id)s and (name = '' or (tables is null and refusal is null))
)
update pgdrain.run_schemas set tables = null where run_id = %(run_id)s and tables is not null and name <> ''

-- name: refuse
update pgdrain.run_schemas set refusal = %(refusal)s
where run_id = %(run_id)s and name = %(name)s and refusal is null
  and (exists (select from pg_namespace where nspname = %(name)s::text::name)
       or exists (select from pg_class where oid = (target ->> 'oid')::oid))

-- name: refusals
select name, refusal from pgdrain.run_schemas
where run_id = %(run_id)s and refusal is not null order by name

-- name: lines
-- One pass over each table. A join might loop, because the run's rows are too new for statistics.
with own as (select id, relid, schema_name from pgdrain.leaves where run_id = %(run_id)s),
by_leaf as (
    select max(schema_name) as name, sum(rows) as rows, sum(quarantined) as quarantined
    from (select id, schema_name, 0 as rows, 0 as quarantined from own
          union all
          select leaf_id, null, rows_deleted, (state = 'quarantined')::int
          from pgdrain.ranges where run_id = %(run_id)s) each
    group by id
), by_table as (
    select max(schema_name) as name, sum(blocked) as blocked
    from (select relid, schema_name, 0 as blocked from own
          union all
          select relid, null, 1 from pgdrain.blocked_rows where run_id = %(run_id)s) each
    group by relid
), other as (
    select schema_name as name from own
    where id in (select leaf_id from pgdrain.ranges where run_id = %(run_id)s and outcome is not null)
)
select name, sum(rows)::bigint as rows, sum(blocked)::bigint as rows_blocked,
       sum(quarantined)::bigint as ranges_quarantined, max(refusal::text)::jsonb as refusal
from (select name, rows, 0 as blocked, quarantined, null::jsonb as refusal, false as went_whole from by_leaf
      union all
      select name, 0, blocked, 0, null, false from by_table
      union all
      select name, 0, 0, 0, null, true from other
      union all
      select name, 0, 0, 0, refusal, false from pgdrain.run_schemas where run_id = %(run_id)s) parts
group by name
having sum(rows + blocked + quarantined) > 0 or bool_or(went_whole or refusal is not null)
order by name
