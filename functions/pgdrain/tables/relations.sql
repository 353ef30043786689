-- name: features
select exists (select from pg_publication) as has_publications,
       exists (select from pg_class c join pg_namespace n on n.oid = c.relnamespace
               where (n.nspname, c.relname) = ('_timescaledb_catalog', 'hypertable')) as has_timescale

-- name: large_object_columns
select format('%%s.%%I', c.relnamespace::regnamespace, c.relname) as label, attname as "column",
       is_array, is_managed, is_declared
from pg_attribute join pg_class c on c.oid = attrelid, lateral (
    with recursive chain as (
        select oid, typname, typbasetype, typelem, typcategory from pg_type where oid = atttypid
        union all
        select t.oid, t.typname, t.typbasetype, t.typelem, t.typcategory
        from chain join pg_type t on t.oid = coalesce(nullif(chain.typbasetype, 0), chain.typelem))
    select bool_or(oid = 'oid'::regtype) as holds_oids, bool_or(typcategory = 'A') as is_array,
           bool_or(typname = 'lo') as is_declared
    from chain
) t, lateral (
    select exists (select from pg_trigger join pg_proc p on p.oid = tgfoid
                   where tgrelid = attrelid and proname = 'lo_manage' and tgenabled <> 'D'
                     and tgargs = convert_to(attname, 'utf8') || '\x00'::bytea) as is_managed
) m
where attrelid = any(%(oids)s::oid[]) and attnum > 0 and not attisdropped
  and (attislocal or attrelid = (%(oids)s::oid[])[1]) and (holds_oids or is_managed)
order by 1, attnum

-- name: among_or_above
with recursive line (oid) as (
    select unnest(%(oids)s::oid[])
    union
    select unnest(array(select inhparent from pg_inherits where inhrelid = line.oid)) from line
)
select line.oid::bigint, relname as name,
       (select nspname from pg_namespace where oid = c.relnamespace) as schema
from line, lateral (select relname, relnamespace from pg_class where oid = line.oid offset 0) c
where c.relname = any(%(names)s::text[]::name[])

-- name: extent
select coalesce(sum(pages), 0)::bigint as pages,
       coalesce(sum(case when relpages > 0 and reltuples >= 0 then reltuples / relpages * pages
                         else greatest(pg_stat_get_live_tuples(oid), 50 * pages) end), 0)::bigint as rows
from pg_class, cast(pg_relation_size(oid) / current_setting('block_size')::int as bigint) pages
where oid = any(%(oids)s::oid[])

-- name: falling_through
with path as (
    select n.oid, nspname, place
    from unnest(current_schemas(true)) with ordinality as listed (nspname, place)
    join pg_namespace n using (nspname)
), found as materialized (
    select distinct on (name, is_table) name, is_table, nspname
    from unnest(%(names)s::text[]::name[]) name, path, lateral (
        select true from pg_class where relname = name and relnamespace = path.oid
        union all
        select false from pg_proc where proname = name and pronamespace = path.oid
        offset 0) kind (is_table)
    order by name, is_table, place
)
select quote_ident(name) as name, format('%%I.%%I', nspname, name) as shared, owner
from (select * from found where nspname not in (%(schema)s::text::name, 'pg_catalog') offset 0) shared,
lateral (
    select quote_ident(n.nspname) as owner
    from (select relnamespace from pg_class
          where is_table and relname = name and relkind in ('r', 'p', 'v', 'm', 'f')
          union all
          select pronamespace from pg_proc where not is_table and proname = name
          offset 0) other (namespace),
    lateral (select oid, nspname from pg_namespace where oid = namespace offset 0) n
    where n.nspname::text like any(%(like)s::text[]) and n.oid not in (select oid from path)
    limit 1) own
limit 1

-- name: triggers
select 'trigger' as kind, tgname as name from pg_trigger
where tgrelid = any(%(oids)s::oid[]) and tgtype & case when %(updated)s then 16 else 8 end > 0
  and not tgisinternal and tgenabled <> 'D'
union
select 'rule', rulename from pg_rewrite
where ev_class = any(%(oids)s::oid[]) and ev_enabled <> 'D'
  and ev_type::text = case when %(updated)s then '2' else '4' end
order by 1, 2

-- name: can_move_rows
-- Of the tables `others`, those whose change may update a row of a table in `own`: by a foreign
-- key's action, or by any trigger or rule on the way. Partitions stand for their whole table.
-- Bits of tgtype: 8 delete, 16 update.
with recursive edges as materialized (
    select coalesce(pg_partition_root(confrelid), confrelid)::oid as referenced,
           coalesce(pg_partition_root(conrelid), conrelid)::oid as referencing,
           confdeltype as on_delete, confupdtype as on_update
    from pg_constraint where contype = 'f' and conparentid = 0
), members (origin, oid) as (
    select oid, coalesce(pg_partition_root(oid), oid)::oid
    from unnest(%(others)s::oid[] || %(own)s::oid[]) oid
    union
    select origin, inhrelid from members join pg_inherits on inhparent = members.oid
    where pg_partition_root(inhrelid) is null
), reached (origin, oid, updated) as (
    select origin, oid, %(updated)s::bool from members
    union
    select origin, referencing, updated or on_delete <> 'c'
    from reached join edges on referenced = reached.oid
    where case when updated then on_update else on_delete end in ('c', 'n', 'd')
), triggers (oid, on_delete, on_update) as materialized (
    select coalesce(pg_partition_root(tgrelid), tgrelid)::oid, tgtype & 8 > 0, tgtype & 16 > 0
    from pg_trigger where not tgisinternal and tgenabled <> 'D'
    union
    select coalesce(pg_partition_root(ev_class), ev_class)::oid, ev_type = '4', ev_type = '2'
    from pg_rewrite where ev_type in ('2', '4') and ev_enabled <> 'D'
)
select distinct origin::bigint as oid from reached r
where origin = any(%(others)s::oid[])
  and ((updated and oid in (select oid from members where origin = any(%(own)s::oid[])))
       or exists (select from triggers h where h.oid = r.oid
                  and case when updated then h.on_update else h.on_delete end))

-- name: violated
-- The foreign key that an error names. For a partition's copy of a key, the key itself.
with recursive chain (oid, parent) as (
    select k.oid, k.conparentid
    from pg_constraint k join pg_class c on c.oid = k.conrelid
    join pg_namespace n on n.oid = c.relnamespace
    where k.contype = 'f' and (n.nspname, c.relname, k.conname) = (%(schema)s, %(table)s, %(name)s)
    union all
    select k.oid, k.conparentid from pg_constraint k join chain on k.oid = chain.parent
)
select oid::bigint from chain where parent = 0

-- name: may_have_triggers
select from pg_class
where oid = %(oid)s::oid and (relhastriggers or relhassubclass or relispartition or relkind = 'p')
