-- Holds ------------------------------------------------------------------------------------------

alter table pgdrain.exempt_columns
    add flows         boolean not null default true, -- false under `--only`
    add other_columns jsonb not null default '{}',   -- the rest of a key: each name, and its type
    add filter_hashes text,                          -- pgdrain.hashes(), when `filter` was made
    add partitions    regclass[] not null default '{}', -- that its table has been seen with
    add newest_table  oid not null default 0;        -- A higher oid is a table that was made later.
alter table pgdrain.exemptions add other_values jsonb not null default '{}'; -- of `other_columns`

update pgdrain.exempt_columns set newest_table = (select max(oid) from pg_catalog.pg_class)
where id in (select column_id from pgdrain.exempt_tables);

create index on pgdrain.exempt_columns (id) where partitions <> '{}';
create index on pgdrain.exempt_sightings (relation);
create index on pgdrain.exempt_sightings (table_label);

create or replace view pgdrain.exempt_values as
select id, column_id, value, other_values from pgdrain.exemptions
where removed_at is null
  and coalesce(until > (select least(pgdrain.now(), pgdrain.worker_now())), true);

-- A partition that is detached takes its holds along.
create or replace view pgdrain.exempt_tables as
select distinct column_id, relid from (
    select s.column_id, t.oid as relid
    from pgdrain.exempt_sightings s, pg_catalog.parse_ident(s.table_label) part,
         lateral (select oid from pg_catalog.pg_class where oid = s.relation
                  union all
                  -- A join could read each tenant's table of this name, and all schemas for each.
                  select oid from pg_catalog.pg_class
                  where relname = part[2]::name and relkind in ('r', 'p') and relnamespace = (
                      select oid from pg_catalog.pg_namespace where nspname = part[1]::name)) t
    union all
    select c.id, t.oid from pgdrain.exempt_columns c, pg_catalog.unnest(c.partitions) partition,
         lateral (select oid from pg_catalog.pg_class
                  where oid = partition and relkind in ('r', 'p') and not relispartition offset 0) t
) places
where exists (select from pgdrain.exempt_values where column_id = places.column_id offset 0);

-- A value's hash depends on the database's encoding and on the processor, which a dump can change.
create function pgdrain.hashes() returns text language sql stable as $$
    select pg_catalog.concat_ws(' ', pg_catalog.getdatabaseencoding(),
                                pg_catalog.hashtextextended('pgdrain' collate "C", 0))
$$;

-- Whether a label of an enum that is exempt has been renamed since.
create function pgdrain.has_lost_a_label(own_id integer, type regtype) returns boolean
language sql stable as $$
    select exists (select from pg_catalog.pg_enum where enumtypid = type)
           and exists (select from pgdrain.exempt_values
                       where column_id = own_id and value not in (
                           select enumlabel::text from pg_catalog.pg_enum where enumtypid = type))
$$;

-- The foreign keys and joins by which a hold was last seen to flow. If one of them goes, its rows
-- can no longer be found. With `is_above`, it is a key of the held table itself.
create table pgdrain.exempt_ways (
    id           bigint generated always as identity primary key,
    column_id    integer not null references pgdrain.exempt_columns,
    is_above     boolean not null,
    child        regclass not null,
    child_schema name not null,
    child_name   name not null,
    child_label  text not null,
    parent       regclass not null,
    parent_label text not null,
    key_name     name, -- null for a join
    columns      text[] not null -- of the child
);
create index on pgdrain.exempt_ways (column_id);
create index on pgdrain.exempt_ways (child);
create index on pgdrain.exempt_ways (child_label);
create index on pgdrain.exempt_ways (child_schema);
create index on pgdrain.exempt_ways (parent) where is_above;

-- The tables that a person has given up with `exempt remove --stale`. Like holds, they are kept for good.
create table pgdrain.exempt_tables_given_up (
    id          bigint generated always as identity primary key,
    column_id   integer not null references pgdrain.exempt_columns,
    table_label text not null,
    given_up_by text not null,
    given_up_at timestamptz not null default pgdrain.now(),
    reason      text
);

-- The partitions of the tables that a hold's joins lead to or from. A partition that is detached
-- keeps its foreign keys, and by this record it keeps its joins too.
create table pgdrain.joined_partitions (
    partition regclass primary key,
    whole     regclass not null
);

-- It is raised whenever holds may have come to reach further, so that every worker looks again.
create table pgdrain.exempt_version (
    only_row boolean primary key default true constraint there_is_one_row check (only_row),
    version  bigint not null default 0
);
insert into pgdrain.exempt_version default values;

create or replace function pgdrain.table_version(relids oid[]) returns text language plpgsql stable
set enable_seqscan = off set plan_cache_mode = force_generic_plan as $$
begin
    return (
        with recursive lineage (oid) as (
            select relids[1]
            union all
            select inhparent from pg_catalog.pg_inherits join lineage on inhrelid = lineage.oid
        ), family (oid) as (
            select pg_catalog.unnest(relids[2:])
            union all
            select pg_catalog.unnest(array(select inhrelid from pg_catalog.pg_inherits
                                           where inhparent = family.oid))
            from family
        )
        select pg_catalog.string_agg((
            select pg_catalog.concat(
                c.xmin,
                array(select xmin from pg_catalog.pg_namespace where oid = c.relnamespace),
                array(select xmin from pg_catalog.pg_inherits where inhrelid = c.oid),
                array(select xmin from pg_catalog.pg_index where indrelid = c.oid),
                array(select xmin from pg_catalog.pg_attribute where attrelid = c.oid and attnum > 0),
                array(select xmin from pg_catalog.pg_trigger where tgrelid = c.oid and c.relhastriggers),
                array(select xmin from pg_catalog.pg_rewrite where ev_class = c.oid and c.relhasrules))
            from pg_catalog.pg_class c where c.oid = tables.oid), ' ')
            || (select ' ' || version from pgdrain.exempt_version)
        from (table lineage union all table family) tables);
end $$;

-- Checks inside a batch --------------------------------------------------------------------------

-- Returns the counts, unless there is a reason why these rows must stay. That undoes the batch.
create function pgdrain.unless(counts jsonb, reason text, code text default 'P0001') returns jsonb
language plpgsql as $$
begin
    if reason is not null then
        raise using message = reason, errcode = code;
    end if;
    return counts;
end $$;

-- The tables that this transaction may have written. Where pg_locks is refused, that is all tables.
create function pgdrain.written_tables() returns oid[] language plpgsql as $$
begin
    return array(select relation from pg_catalog.pg_locks
                 where pid = pg_catalog.pg_backend_pid() and locktype = 'relation'
                   and mode in ('RowExclusiveLock', 'AccessExclusiveLock'));
exception when insufficient_privilege or feature_not_supported then
    return array(select oid from pg_catalog.pg_class where relkind = 'r');
end $$;

-- What a run's plan warned of --------------------------------------------------------------------

alter table pgdrain.runs add warnings jsonb not null default '[]';
