-- Kinds of run -----------------------------------------------------------------------------------
-- The engine knows no kind of run by its name. It asks only whether a run goes in batches.
alter table pgdrain.runs add in_batches boolean not null default true;
update pgdrain.runs set in_batches = false where kind = 'job';

drop index pgdrain.one_run_for_each_slot, pgdrain.runs_of_ready_jobs, pgdrain.runs_with_ranges;
create unique index one_run_for_each_slot on pgdrain.runs (schedule_id, slot)
    where state <> 'skipped' and (in_batches or state <> 'failed');
create index runs_of_ready_jobs on pgdrain.runs (id)
    where not in_batches and not is_over and not in_line and state in ('running', 'draining');
create index runs_in_batches on pgdrain.runs (id) where in_batches and not is_over;

-- Until a run is planned it has one range, whose work is to plan it.
insert into pgdrain.ranges (run_id) select id from pgdrain.runs where planned_at is null and not is_over;
alter table pgdrain.runs drop planner_token, drop planner_expires_at, drop plan_requested_at;

-- Old code ---------------------------------------------------------------------------------------
-- Code does no work on a control schema that is newer than it knows. Each command and each claim
-- checks that. This view checks it for every batch too, because a worker goes from one range to
-- the next without a new check.
create or replace view pgdrain.working_runs as
select id, kind, spec, wait_until, resumed_at, planned_at, in_batches
from pgdrain.runs r
where not is_over and state in ('running', 'draining') and not in_line
  and (stopped_at is not null or deadline_at > pgdrain.now())
  and (select paused_at is null from pgdrain.settings)
  and (select max(needs_version) <= pgdrain.code_version() from pgdrain.migrations)
  and (cutoff is null or pgdrain.held_back_by(id, name, holds_back is not null) is null);

drop trigger guard on pgdrain.runs;
drop function pgdrain.guard_definition, pgdrain.guard_new_run, pgdrain.follow_definition,
    pgdrain.guard_new_range, pgdrain.guard_exempt_table, pgdrain.meets_exemption cascade;
alter table pgdrain.definitions drop needs_version;
alter table pgdrain.runs drop needs_version;

-- Stored policies and plans lose what was there only for older code.
update pgdrain.definitions set search_path = rtrim(search_path);
update pgdrain.runs set search_path = rtrim(search_path) where not is_over;
update pgdrain.definitions set spec = (spec - 'newer_values') || (spec -> 'newer_values')
where jsonb_typeof(spec -> 'newer_values') = 'object';
update pgdrain.runs set spec = (spec - 'newer_values') || (spec -> 'newer_values')
where jsonb_typeof(spec -> 'newer_values') = 'object';
update pgdrain.runs set target = target - 'where' where target ->> 'oid' is not null;
update pgdrain.run_schemas set target = target - 'where' where target ->> 'oid' is not null;
update pgdrain.planned_tables set target = target - 'where' where target ->> 'oid' is not null;

-- Publications -----------------------------------------------------------------------------------
-- A published table needs a replica identity. Every other control table has a primary key.
alter table pgdrain.restored_parents replica identity full;

-- The worker's clock -----------------------------------------------------------------------------
-- Each transaction of pgdrain declares it, so that a wrong clock in the database can be noticed.
create function pgdrain.worker_now() returns timestamptz language sql stable as $$
    select coalesce(nullif(pg_catalog.current_setting('pgdrain.worker_now', true), '')::timestamptz,
                    pgdrain.now())
$$;
