-- Archives ---------------------------------------------------------------------------------------

-- An upper bound of the manifest's size. A run stops while its manifest can still be read back.
alter table pgdrain.archives
    add listed_bytes bigint not null default 0,
    add is_full      boolean not null default false;

-- The partitions that a run has detached, and that wait to be archived and dropped. A partition
-- that is partitioned itself has a row for each of its leaves.
create table pgdrain.parked_tables (
    relation  regclass primary key,
    label     text not null,
    top       regclass not null, -- the table to drop
    run_id    bigint not null references pgdrain.archives on delete cascade,
    shape     jsonb not null,
    step      integer not null,  -- the pages in each member of its files
    storage   text,              -- pgdrain.storage(), for which `next_page` holds
    next_page bigint default 0,  -- null once all of its rows are in files
    segment   integer,           -- the number of its next file, fixed before that is written
    segments  integer[] not null default '{}' -- of the files that it has so far
);
create index on pgdrain.parked_tables (run_id);

-- It changes when the rows of a table get other places, as under VACUUM FULL or in a dump.
create function pgdrain.storage(relation regclass) returns text language sql stable as $$
    select pg_catalog.concat_ws(' ', oid, relfilenode, 'pgdrain.parked_tables'::regclass::oid)
    from pg_catalog.pg_class where oid = relation
$$;

-- The rows that stayed although a run took parts of their families. A later run may take the rest.
create table pgdrain.split_roots (
    run_id    bigint not null,
    policy    text not null,
    home      text not null, -- the schema of its table
    condition text not null, -- that picks the row in that run. It is only compared, and never run.
    key       text[] not null,
    primary key (run_id, home, condition)
);

-- Expiry -----------------------------------------------------------------------------------------

alter table pgdrain.archive_folders
    add policy     text,
    add location   text,
    add owner      text[] not null default '{}', -- pgdrain.addresses() of the database that may remove it
    add keep       interval,                     -- the `archive_keep` that was last applied
    add safe_until timestamptz,                  -- the end of the grace after `keep` was shortened
    add ended_at   timestamptz,
    add checked_at timestamptz,                  -- when it last had to stay, although it had expired
    add held_under text,                         -- pgdrain.holds_mark(), if an exempt row was the reason
    add removed_at timestamptz;
update pgdrain.archive_folders f set policy = r.name, location = a.location, owner = a.owner
from pgdrain.archives a join pgdrain.runs r on r.id = a.run_id where a.run_id = f.run_id;
create index on pgdrain.archive_folders (run_id) where ended_at is null and location is not null;
create index on pgdrain.archive_folders (policy) where keep is not null and removed_at is null;

-- pgdrain.identities(), and one more hash that also outlasts a failover behind the same address.
create function pgdrain.addresses(route text) returns text[] language plpgsql stable as $$
declare
    system text;
begin
    begin -- A managed database may refuse this.
        system := (select system_identifier from pg_control_system());
    exception when others then null;
    end;
    return pgdrain.identities(route) || encode(sha256(textsend(row(
        system, (select oid from pg_database where datname = current_database()),
        'pgdrain.archives'::regclass::oid, route)::text)), 'hex');
end $$;

-- It changes whenever a hold is placed or ends.
create function pgdrain.holds_mark() returns text language sql stable as $$
    select pg_catalog.concat_ws(' ', pg_catalog.count(*), pg_catalog.sum(id)) from pgdrain.exempt_values
$$;

-- An archived row may be exempt through a row that lies in another archive. So the exempt rows that
-- have been found in archives are kept, with only the columns that others can refer to.
create table pgdrain.held_in_archives (
    mark   text not null, -- pgdrain.holds_mark()
    label  text not null, -- of its table
    digest text not null,
    row    jsonb not null,
    primary key (mark, label, digest)
);

-- How many segments of an archive have been searched for them, for each thing that a search is for.
create table pgdrain.archive_searches (
    mark     text not null,
    run_id   bigint not null,
    purpose  text not null,
    segments integer not null,
    primary key (mark, run_id, purpose)
);

-- Restores ---------------------------------------------------------------------------------------

-- What a range of a restore loads, so that no worker needs the whole of its manifests.
create table pgdrain.restore_segments (
    run_id  bigint not null references pgdrain.runs on delete cascade,
    place   integer not null,
    segment jsonb not null,
    primary key (run_id, place)
);
with files as (
    select r.id, r.spec ->> 'into' as "into", r.spec ->> 'joins' as joins,
           m.n - 1 as source, m.manifest, t.n, t.shape - 'files' as shape, file,
           exists (select from jsonb_array_elements(m.manifest -> 'tables') other
                   where other -> 'name' = t.shape -> 'name' and other -> 'schema' <> t.shape -> 'schema') as is_shared
    from pgdrain.runs r,
         jsonb_array_elements(r.target -> 'manifests') with ordinality m (manifest, n),
         jsonb_array_elements(m.manifest -> 'tables') with ordinality t (shape, n),
         jsonb_array_elements(t.shape -> 'files') file
    where r.kind = 'restore' and not r.is_over
)
insert into pgdrain.restore_segments
select id, row_number() over (partition by id order by source, file -> 'segment' desc) - 1,
       jsonb_build_object(
           'source', source, 'archive', min(manifest ->> 'id'), 'joins', coalesce(min(joins), '[]')::jsonb,
           'may_be_split', bool_or(manifest -> 'split_families' = 'true'),
           'entries', jsonb_agg(jsonb_build_object(
               'shape', shape, 'file', file,
               'into', case when "into" is null then null
                            when is_shared then concat(shape ->> 'schema', '.', shape ->> 'name')
                            else shape ->> 'name' end) order by n))
from files group by id, source, file -> 'segment';
update pgdrain.runs set target = target - 'manifests', spec = spec - 'joins'
where kind = 'restore' and jsonb_typeof(target) = 'object' and jsonb_typeof(spec) = 'object';

-- Which rows of each file have been put back into each table. It goes by the table's name, which
-- outlasts a dump, and it is never trimmed.
create table pgdrain.restored_rows (
    archive     text not null,
    segment     integer not null,
    destination text not null,
    lines       int8multirange not null default '{}',
    done_from   integer, -- the batch from which on all rows are back, besides those of `lines`
    primary key (destination, archive, segment)
);
insert into pgdrain.restored_rows (archive, segment, destination, done_from)
select archive, segment, nspname || '.' || relname, min(done_from) from pgdrain.restored_files
join pg_catalog.pg_class c on c.oid = relid join pg_catalog.pg_namespace n on n.oid = relnamespace
group by 1, 2, 3;
drop table pgdrain.restored_files;

alter table pgdrain.restored_parents add fate text;
update pgdrain.restored_parents
set fate = case when parent -> 'pgdrain_skipped' = 'false' then 'put'
                when parent -> 'pgdrain_same' = 'true' then 'same' else 'blocked' end;
alter table pgdrain.restored_parents
    alter fate set not null,
    add is_asked_for boolean not null default true; -- by its key, or as a child of such a row

-- A restore has no plan of a table from which to take these two.
alter table pgdrain.blocked_rows add table_label text, add key_columns text[];

-- Whether this transaction wrote a row that it can see. Any other writer of such a row has ended.
create function pgdrain.is_ours(writer xid) returns boolean language sql as $$
    select case when pg_catalog.age(writer) <= 0 then
        pg_catalog.pg_xact_status((pg_catalog.pg_current_xact_id()::text::bigint
                                   - pg_catalog.age(writer))::text::xid8) = 'in progress'
    else false end
$$;

-- Why a text is no value of a type, or null if it is one. A cast alone would cut one that is too long.
create function pgdrain.misfit(value text, type regtype, declared text) returns text
language plpgsql as $$
begin
    execute pg_catalog.format(
        'select $1::%s, v from pg_catalog.json_to_record(pg_catalog.json_build_object(''v'', $1)) as r (v %s)',
        pg_catalog.format_type(type, -1), declared) using value;
    return null;
exception when data_exception or integrity_constraint_violation or syntax_error_or_access_rule_violation then
    return sqlerrm;
end $$;
