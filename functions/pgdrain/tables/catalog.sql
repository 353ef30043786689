-- name: search_path
select coalesce(string_agg(quote_ident(name), ', ' order by position), 'pg_catalog')
           as path
from unnest(current_schemas(false)) with ordinality as s (name, position)
where name not in ('pg_catalog', 'pgdrain') -- "$user" means the latter to a role named pgdrain

-- name: current_role
select quote_ident(current_user) as role

-- name: cutoff
select now() - %(keep)s::interval as cutoff

-- name: find_table
select c.oid::bigint, n.nspname as schema, c.relname as name, c.relkind as kind,
       format('%%I.%%I', n.nspname, c.relname) as label, quote_ident(n.nspname) as schema_label,
       quote_ident(current_user) as role,
       has_schema_privilege(n.oid, 'usage') as may_use_schema,
       row_security_active(c.oid) as row_security,
       coalesce(pg_partition_root(c.oid), c.oid)::oid::bigint as whole,
       array(select one from unnest('{SELECT,UPDATE,DELETE}'::text[]) one where has_table_privilege(c.oid, one))
           as privileges
from unnest(case when %(schema)s::text is null then current_schemas(true)
                 else array[%(schema)s::text::name] end) with ordinality as path (name, place)
join pg_namespace n on n.nspname = path.name,
-- OFFSET 0 makes it search by name and schema. Thousands of schemas may have a table of this name.
lateral (select * from pg_class where relname = %(name)s::text::name and relnamespace = n.oid
         offset 0) c
order by place limit 1

-- name: table_names
select c.relname as name, format('%%I.%%I', n.nspname, c.relname) as label
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relkind in ('r', 'p') and not c.relispartition
  and n.nspname !~ '^(pg_|information_schema$|pgdrain$)'
limit 5000

-- name: schemas_with
with recursive matched as (
    select c.oid, n.nspname from pg_namespace n, unnest(%(names)s::text[]::name[]) name,
        lateral (select oid from pg_class
                 where relname = name and relnamespace = n.oid and relkind in ('r', 'p', 'v', 'm', 'f')
                 offset 0) c
    where n.nspname::text like any(%(like)s::text[])
      and n.nspname !~ '^(pg_|information_schema$|pgdrain$)'
), above (oid) as (
    select inhparent from pg_inherits join matched on inhrelid = matched.oid
    union
    select inhparent from pg_inherits join above on inhrelid = above.oid
)
select nspname as schema, bool_or(oid in (table above)) as has_matched_heir from matched
group by nspname order by nspname

-- name: base_type
with recursive chain (oid, base) as (
    select oid, typbasetype from pg_type where oid = %(oid)s::oid
    union all
    select t.oid, t.typbasetype from pg_type t join chain on t.oid = chain.base
)
select format_type(oid, -1) as name from chain where base = 0

-- name: columns
select attname as name, attnum as number, atttypid::bigint as type_oid,
       atttypmod as modifier, attgenerated <> '' as generated,
       case when n.nspname = 'pg_catalog' then format_type(t.oid, -1)
            else format('%%I.%%I', n.nspname, t.typname) end as type,
       format_type(t.oid, atttypmod) as declared,
       attnotnull and not atthasdef and attidentity = '' and t.typdefault is null as is_required,
       has_column_privilege(attrelid, attnum, 'insert') as may_insert, t.typcategory = 'A' as is_array,
       has_column_privilege(attrelid, attnum, 'update') as may_update,
       format_type(base.oid, base.modifier) as plain, format_type(base.oid, -1) as bare,
       case when attcollation = 0 then '' else 'COLLATE ' || attcollation::regcollation end as collation,
       (select coalesce(json_object_agg(enumlabel, oid::bigint order by enumsortorder), '{}') from pg_enum
        where enumtypid in (base.oid, base.element)) as labels,
       array(select format('%%I %%I', a.attname, (select typname from pg_type where oid = a.atttypid))
             from pg_attribute a
             where a.attrelid = any(array(select typrelid from pg_type where oid in (base.oid, base.element)))
               and a.attnum > 0 and not a.attisdropped order by a.attnum) as attributes
from pg_attribute join pg_type t on t.oid = atttypid join pg_namespace n on n.oid = t.typnamespace,
lateral (with recursive chain (oid, modifier, element, under, its_modifier) as (
             select t.oid, atttypmod, t.typelem, t.typbasetype, t.typtypmod
             union all
             select b.oid, its_modifier, b.typelem, b.typbasetype, b.typtypmod
             from chain, lateral (select * from pg_type where oid = under offset 0) b)
         select * from chain where under = 0) base
where attrelid = %(oid)s::oid and attnum > 0 and not attisdropped
order by attnum

-- name: members
-- pg_partition_tree() would lock every partition, and thousands overflow the lock table.
with recursive tree (oid, parent, depth) as (
    select %(oid)s::oid, null::oid, 0
    union all
    select i.inhrelid, i.inhparent, depth + 1
    from pg_inherits i join tree on i.inhparent = tree.oid where not i.inhdetachpending
)
select c.oid::bigint, f.parent::bigint, c.relkind as kind,
       format('%%I.%%I', n.nspname, c.relname) as label,
       pg_has_role(c.relowner, 'usage') as owned, c.reltuples::float as rows_at_analyze,
       coalesce(case when c.oid <> all(%(locked)s::oid[])
                     then pg_relation_size(c.oid) / current_setting('block_size')::int end,
                c.relpages) as pages,
       coalesce(p.partstrat = 'r' and p.partnatts = 1 and a.attname = %(column)s, false)
           as split_by_expiry,
       pg_get_expr(c.relpartbound, 0) as bound
from tree f
join pg_class c on c.oid = f.oid and c.relpersistence <> 't'
join pg_namespace n on n.oid = c.relnamespace
left join pg_partitioned_table p on p.partrelid = c.oid
left join pg_attribute a on a.attrelid = c.oid and a.attnum = p.partattrs[0]
order by f.depth, c.oid

-- name: locate
-- With `scrubbed` columns, it is about an UPDATE of those. Otherwise it is about a DELETE.
-- Bits of tgtype: 1 row, 2 before, 8 delete, 16 update.
select found.* from unnest(%(oids)s::oid[]) with ordinality as given (wanted, place), lateral (
with recursive ancestors (oid) as (
    select wanted
    union
    select inhparent from pg_inherits join ancestors on inhrelid = ancestors.oid
    where not inhdetachpending
), triggers as (
    -- A trigger that runs afterwards can still put the row back.
    select tgrelid as oid, tgtype & 1 = 0 as on_statement,
           tgtype & 3 = 3 or (not tgisinternal and exists (
               select from pg_proc, regexp_matches(prosrc, 'insert\s+into\s+(?:\S+\.)?"?([^\s"(]+)', 'gi') named
               where pg_proc.oid = tgfoid
                 and lower(named[1]) = (select lower(relname) from pg_class where oid = %(root)s::oid)))
               as may_keep
    from pg_trigger
    where tgrelid in (wanted, %(root)s::oid) and tgenabled <> 'D'
      and tgtype & case when %(scrubbed)s = '{}'::text[] then 8 else 16 end > 0
    union all
    select ev_class, true, true from pg_rewrite
    where ev_class in (wanted, %(root)s::oid) and ev_enabled <> 'D'
      and ev_type::text = case when %(scrubbed)s = '{}'::text[] then '4' else '2' end
)
select coalesce(to_regclass(%(root_label)s) = %(root)s::oid, false)
           and (%(column)s = '' or exists (
               select from pg_attribute
               where attrelid = %(root)s::oid and attname = %(column)s
                 and attnum = %(column_number)s and atttypid = %(type_oid)s::oid))
           as same_target,
       c.oid is not null and %(root)s::oid in (select oid from ancestors) as attached,
       n.nspname as schema, c.relname as name, c.relfilenode::bigint as filenode,
       has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select') as may_read,
       c.oid = %(root)s::oid or (
           has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')
           and coalesce((select bool_and(has_column_privilege(c.oid, attnum, 'update'))
                         from pg_attribute
                         where attrelid = c.oid and attname = any(%(scrubbed)s::name[])),
                        has_table_privilege(c.oid, 'delete'))
           and not row_security_active(c.oid)
           and not exists (select from triggers where on_statement)) as direct,
       (select coalesce(json_object_agg(
                   attname, concat_ws(' ', attnum, atttypid, attcollation, attname)), '{}')
        from pg_attribute
        where attrelid = c.oid and attnum > 0 and attnotnull
          -- A NOT NULL that is NOT VALID leaves the old nulls in place.
          and not exists (select from pg_constraint
                          where conrelid = c.oid and contype = 'n' and not convalidated
                            and conkey[1] = attnum)) as identities,
       (select count(*) from triggers) as triggers,
       exists (select from triggers where may_keep) as may_keep_rows,
       case when c.reltoastrelid <> 0 and pg_relation_size(c.reltoastrelid) > 1048576
            then array(select attname::text from pg_attribute
                       where attrelid = c.oid and attnum > 0 and not attisdropped and attlen = -1
                       order by attnum)
            else '{}' end as toasted
from (select) always
left join pg_class c on c.oid = wanted
left join pg_namespace n on n.oid = c.relnamespace
) found order by place

-- name: partition_constraint
select coalesce(pg_get_partition_constraintdef(%(oid)s::oid), 'true') as condition

-- name: partition
select pn.nspname as parent_schema, p.relname as parent_name,
       pg_get_expr(c.relpartbound, 0) as bound,
       exists (select from pg_partitioned_table k
               join pg_attribute a on (a.attrelid, a.attnum) = (k.partrelid, k.partattrs[0])
               where k.partrelid = p.oid and k.partstrat = 'r' and k.partnatts = 1
                 and a.attname = %(column)s) as split_by_expiry
from pg_class c
join pg_inherits i on i.inhrelid = c.oid
join pg_class p on p.oid = i.inhparent
join pg_namespace pn on pn.oid = p.relnamespace
where c.oid = %(oid)s::oid

-- name: sizes
select oid::bigint, coalesce(pg_relation_size(oid), 0) / page_bytes as pages, page_bytes
from unnest(%(oids)s::oid[]) oid, cast(current_setting('block_size') as int) page_bytes

-- name: files
select label, c.oid::bigint, relfilenode::bigint as filenode, coalesce(pg_table_size(c.oid), 0) as bytes,
       pg_stat_get_live_tuples(c.oid) as live_rows, c.reltuples::bigint as analyzed_rows,
       exists (select from pg_index where indrelid = c.oid and indisprimary) as has_key,
       current_database() as database
from pg_class c
join pg_namespace n on n.oid = c.relnamespace, format('%%I.%%I', n.nspname, c.relname) label
where (c.oid = any(%(oids)s::oid[])
       or label = any(%(labels)s::text[]) and age(c.xmin) > age(xid(%(first_xid)s::xid8)))
  and c.oid <> all(%(locked)s::oid[])
order by c.oid

-- name: indexed_terms
select distinct pg_get_indexdef(indexrelid, position, false) as term
from pg_index, generate_series(1, indnkeyatts) position
where indrelid = any(%(oids)s::oid[]) and indisvalid
order by 1

-- name: indexes
-- The b-trees and BRINs, best key first. Bits of option: 1 descending, 2 nulls first.
select i.indrelid::bigint as "table", i.indexrelid::bigint as oid, x.relname as name,
       m.amname = 'brin' as is_brin,
       i.indisunique and i.indpred is null and bool_and(is_plain)
           and count(distinct k.option & 1) = 1 as is_unique,
       min(k.position) filter (where is_time and (o.opcdefault or o.opcname ~ 'minmax'))
           as expiry_position,
       coalesce(pg_get_expr(i.indpred, i.indrelid) <> format('(%%I IS NOT NULL)', %(column)s::text),
                false) as is_partial,
       json_agg(json_build_object(
           'name', a.attname, 'type', format_type(coalesce(nullif(t.typbasetype, 0), t.oid), -1),
           'collation', nullif(nullif(k.coll, a.attcollation), 0)::regcollation::text,
           'nulls_first', k.option in (1, 2), 'descending', k.option & 1 = 1, 'is_plain', is_plain)
           order by k.position) as columns
from pg_index i
join pg_class x on x.oid = i.indexrelid
join pg_am m on m.oid = x.relam and m.amname in ('btree', 'brin')
cross join unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[], i.indoption::int2[])
    with ordinality as k (attnum, class, coll, option, position)
join pg_opclass o on o.oid = k.class
left join pg_attribute a on a.attrelid = i.indrelid and a.attnum = k.attnum
left join pg_type t on t.oid = a.atttypid
-- Whether plain comparisons follow the column's order. A domain over an enum has no operators.
cross join cast(a.attnum is not null and o.opcdefault and pg_opclass_is_visible(o.oid)
                and (t.typtype, o.opcintype) <> ('d', 'anyenum'::regtype) as bool) is_plain
cross join cast(case when %(terms)s = '{}'::text[] then a.attname = %(column)s
                     else pg_get_indexdef(i.indexrelid, k.position::int, false) = any(%(terms)s)
                end as bool) is_time
where i.indrelid = any(%(oids)s::oid[]) and i.indisvalid
group by i.indexrelid, i.indrelid, x.relname, m.amname, i.indisunique, i.indisprimary, i.indnkeyatts,
         i.indpred is null, pg_get_expr(i.indpred, i.indrelid)
order by i.indisprimary desc, i.indnkeyatts, i.indexrelid

-- name: current_ctids
select pg_catalog.currtid2(%(table)s, old)::text as ctid from unnest(%(ctids)s::tid[]) old
