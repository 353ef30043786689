-- One policy for many schemas --------------------------------------------------------------------
-- What a run has found in each of its schemas. Once the run is planned, only those stay that have
-- ranges or are refused. The run's own `target` then has only a label and the number of schemas.
create table pgdrain.run_schemas (
    run_id         bigint not null references pgdrain.runs on delete cascade,
    name           text not null,
    target         jsonb, -- null if planning refused it
    tables         jsonb, -- their plans and bounds, until the whole run is planned
    estimated_rows bigint not null default 0,
    hold           text,  -- why its table is over hold_above
    refusal        jsonb, -- a notice
    primary key (run_id, name)
);

alter table pgdrain.leaves add schema_name text; -- its row in run_schemas

-- The table of each policy's run, or one for each of its schemas.
create view pgdrain.run_targets as
select id as run_id, target from pgdrain.runs where kind = 'policy' and target ? 'oid'
union all
select run_id, target from pgdrain.run_schemas where target is not null;
