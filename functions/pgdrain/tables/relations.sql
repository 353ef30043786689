-- name: published_without_identity
select format('%%I.%%I', n.nspname, c.relname) as label
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.oid = any(%(oids)s::oid[]) and c.relkind = 'r' and c.relreplident <> 'f'
  and not exists (select from pg_index where indrelid = c.oid
                  and (indisreplident or (indisprimary and c.relreplident = 'd')))
  and (n.nspname, c.relname) in (select schemaname, tablename from pg_publication_tables
                                 join pg_publication using (pubname)
                                 where case when %(updated)s then pubupdate else pubdelete end)

-- name: has_timescale
select from pg_class c join pg_namespace n on n.oid = c.relnamespace
where (n.nspname, c.relname) = ('_timescaledb_catalog', 'hypertable')
  and has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')

-- name: large_object_columns
select format('%%s.%%I', c.relnamespace::regnamespace, c.relname) as label, attname as "column"
from pg_attribute join pg_class c on c.oid = attrelid join pg_type t on t.oid = atttypid
where attrelid = any(%(oids)s::oid[]) and attnum > 0 and not attisdropped
  and 'oid'::regtype in (t.oid, t.typbasetype)
  and not exists (select from pg_trigger join pg_proc p on p.oid = tgfoid
                  where tgrelid = attrelid and proname = 'lo_manage' and tgenabled <> 'D'
                    and tgargs = convert_to(attname, 'utf8') || '\x00'::bytea)
order by 1, attnum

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
