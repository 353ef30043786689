-- name: all_tables
-- Each of the users' tables with its partitions counted in, the biggest first.
with recursive family (root, oid) as (
    select c.oid, c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p') and n.nspname !~ '^(pg_|information_schema$|pgdrain$)'
      and not exists (select from pg_inherits where inhrelid = c.oid)
      and not exists (select from pg_depend
                      where (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
    union
    select root, inhrelid from pg_inherits join family on inhparent = family.oid
), files (root, oid, is_heap) as (
    select root, oid, true from family
    union all
    select root, reltoastrelid, false from family join pg_class using (oid)
    union all
    select root, indexrelid, false from family join pg_index on indrelid = family.oid
), sizes as (
    select root, sum(bytes) filter (where is_heap)::bigint as bytes,
           sum(bytes)::bigint as total_bytes
    from files join pg_class using (oid),
    lateral (select coalesce(
        case when oid <> all(%(locked)s::oid[]) then pg_relation_size(oid) end,
        relpages * current_setting('block_size')::bigint) as bytes offset 0) sized
    group by root
), domains (oid, base) as (
    select oid, typbasetype from pg_type where typtype = 'd'
    union all
    select domains.oid, t.typbasetype from domains join pg_type t on t.oid = base and typtype = 'd'
), bases as materialized (
    select domains.oid, base from domains join pg_type t on t.oid = base and typtype <> 'd'
)
select to_json(found) from (
select c.oid::bigint as oid, n.nspname as schema, c.relname as name,
       s.bytes, s.total_bytes,
       quote_ident(n.nspname) as quoted_schema, quote_ident(c.relname) as quoted_name,
       c.relkind = 'p' as is_partitioned, c.relrowsecurity as has_row_security,
       has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')
           and has_table_privilege(c.oid, 'delete') as may_drain,
       (select min(quote_ident(tgname)) from pg_trigger join pg_proc f on f.oid = tgfoid
        where tgrelid = c.oid and tgenabled in ('O', 'A') and tgtype & 10 = 10 -- before delete
          and prosrc ~* '\mraise\s+(exception|sqlstate|using|'')') as guarded_by,
       (select coalesce(json_agg(json_build_object(
                   'name', attname, 'quoted', quote_ident(attname),
                   'type', case when t.typtype = 'e' then 'enum' else format_type(t.oid, -1) end,
                   'labels', array(select enumlabel from pg_enum where enumtypid = t.oid),
                   'may_be_null', not attnotnull,
                   'is_range_key', coalesce(p.partattrs[0] = attnum and p.partstrat = 'r', false))
               order by attnum), '[]')
        from pg_attribute left join bases on bases.oid = atttypid
        join pg_type t on t.oid = coalesce(base, atttypid)
        where attrelid = c.oid and attnum > 0 and not attisdropped) as columns,
       (select coalesce(json_agg(array(
                   select attname from pg_attribute
                   where attrelid = c.oid and attnum = any(indkey) order by attnum)), '[]')
        from pg_index where indrelid = c.oid and indisunique) as unique_keys
from sizes s
join pg_class c on c.oid = root
join pg_namespace n on n.oid = c.relnamespace
left join pg_partitioned_table p on p.partrelid = root
) found
order by total_bytes desc, schema, name

-- name: foreign_keys
select coalesce(pg_partition_root(conrelid)::oid, conrelid)::bigint as child,
       coalesce(pg_partition_root(confrelid)::oid, confrelid)::bigint as parent,
       confdeltype::text as on_delete, confmatchtype = 'f' as is_match_full,
       array(select attname::text from unnest(conkey) with ordinality k (number, place)
             join pg_attribute on (attrelid, attnum) = (conrelid, number) order by place) as columns,
       array(select attname::text from unnest(confkey) with ordinality k (number, place)
             join pg_attribute on (attrelid, attnum) = (confrelid, number) order by place) as referred
from pg_constraint where contype = 'f' and conparentid = 0
order by conrelid::regclass::text, conname

-- name: find_role
select quote_ident(%(role)s) as role, quote_ident(current_database()) as database,
       current_database() as dbname,
       exists (select from pg_roles where rolname = %(role)s) as role_exists,
       (select nspowner::regrole::text from pg_namespace where nspname = 'pgdrain') as schema_owner
