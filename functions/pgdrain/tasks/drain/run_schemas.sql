-- name: names
-- A schema that has been renamed or dropped since it was planned is forgotten.
with gone as (delete from pgdrain.run_schemas
              where run_id = %(run_id)s and name <> all(%(present)s::text[])
                and (select planned_at is null from pgdrain.runs where id = run_id))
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
    select max(schema_name) as name, sum(rows) as rows, sum(quarantined) as quarantined, count(outcome) as whole
    from (select id, schema_name, 0 as rows, 0 as quarantined, null as outcome from own
          union all
          select leaf_id, null, rows_deleted, (state = 'quarantined')::int, outcome
          from pgdrain.ranges where run_id = %(run_id)s) each
    group by id
), by_table as (
    select max(schema_name) as name, sum(blocked) as blocked
    from (select relid, schema_name, 0 as blocked from own
          union all
          select relid, null, 1 from pgdrain.blocked_rows where run_id = %(run_id)s) each
    group by relid
)
select name, sum(rows)::bigint as rows, sum(blocked)::bigint as rows_blocked,
       sum(quarantined)::bigint as ranges_quarantined, max(refusal::text)::jsonb as refusal
from (select name, rows, 0 as blocked, quarantined, null::jsonb as refusal, whole from by_leaf
      union all
      select name, 0, blocked, 0, null, 0 from by_table
      union all
      select name, 0, 0, 0, refusal, 0 from pgdrain.run_schemas where run_id = %(run_id)s) parts
group by name
having sum(rows + blocked + quarantined + whole) > 0 or count(refusal) > 0
order by name

-- name: save_results
with run as (
    update pgdrain.runs
    set tables_to_plan = %(tables)s, plan_progress_at = pgdrain.now(), waiting_on = null
    where id = %(id)s and planned_at is null
    returning id
)
insert into pgdrain.planned_tables (run_id, relid, target, found)
select run.id, key::bigint, %(target)s, value from run, jsonb_each(%(found)s)
on conflict (run_id, relid) do update set target = excluded.target, found = excluded.found

-- name: results
select relid, found from pgdrain.planned_tables where run_id = %(id)s and target = %(target)s

-- name: forget_results
delete from pgdrain.planned_tables where run_id = %(id)s

-- name: add_warnings
update pgdrain.runs
set warnings = warnings || (select coalesce(jsonb_agg(one), '[]') from jsonb_array_elements(%(warnings)s) one
                            where not warnings @> jsonb_build_array(jsonb_build_object('code', one -> 'code')))
where id = %(id)s

-- name: finish
with planned as (
    update pgdrain.runs
    set target = %(target)s, estimated_rows = %(estimated_rows)s, planned_at = pgdrain.now(),
        waiting_on = null
    where id = %(id)s and planned_at is null and state in ('running', 'draining')
    returning id
)
delete from pgdrain.ranges where run_id = (table planned)

-- name: standing
select cutoff between '0100-01-01' and least(created_at, pgdrain.now()) as is_sane,
       exists (select from pgdrain.definitions where name = r.name and approved) as is_approved,
       pgdrain.seconds_since(greatest(plan_progress_at, resumed_at)) as idle_seconds
from pgdrain.runs r where id = %(id)s
