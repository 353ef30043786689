-- name: foreign_keys
-- It goes from table to table by pg_depend, whose index leads to the keys that refer to one. With a
-- schema for each tenant, reading every key would take long. OFFSET 0 keeps Postgres from that.
with recursive own (oid) as (
    select coalesce(pg_partition_root(%(own)s::oid), %(own)s::oid)::oid where %(own)s::oid is not null
    union
    select inhrelid from own, lateral (select inhrelid from pg_inherits where inhparent = own.oid
                                       offset 0) heirs
    where pg_partition_root(inhrelid) is null
), keys (oid, referenced, referencing, leads_on) as (
    select null::oid, null::oid, oid, true from (table own union select unnest(%(listed)s::oid[])) first
    union
    select k.oid, keys.referencing, coalesce(pg_partition_root(conrelid), conrelid)::oid, cascades
    from keys, lateral (
        with recursive tree (oid) as (
            select keys.referencing
            union all
            select unnest(array(select inhrelid from pg_inherits
                                where inhparent = tree.oid and pg_partition_root(inhrelid) is not null))
            from tree)
        select k.* from tree,
            lateral (select distinct objid from pg_depend
                     where (refclassid, refobjid, classid)
                           = ('pg_class'::regclass, tree.oid, 'pg_constraint'::regclass)) d,
            lateral (select oid, conrelid,
                            confdeltype = 'c' and to_jsonb(pg_constraint) -> 'conenforced' is distinct from 'false'
                                as cascades
                     from pg_constraint
                     where oid = d.objid and confrelid = tree.oid and conparentid = 0 offset 0) k
    ) k
    where leads_on
), found (oid, referenced, referencing) as (
    select oid, referenced, referencing from keys
    union
    select oid, coalesce(pg_partition_root(confrelid), confrelid)::oid,
           coalesce(pg_partition_root(conrelid), conrelid)::oid
    from pg_constraint where conrelid = any(%(having)s::oid[]) and contype = 'f' and conparentid = 0
)
select k.oid::bigint, referenced::bigint, referencing::bigint,
       referenced in (table own) as into_own, referencing in (table own) as from_own,
       case when k.confrelid <> referenced then array(
           with recursive tree (oid) as (
               select k.confrelid union all select inhrelid from pg_inherits join tree on inhparent = tree.oid)
           select oid::bigint from tree order by 1) end as only_referenced,
       case when k.conrelid <> referencing then array(
           with recursive tree (oid) as (
               select k.conrelid union all select inhrelid from pg_inherits join tree on inhparent = tree.oid)
           select oid::bigint from tree order by 1) end as only_referencing,
       format('%%s.%%I', c.relnamespace::regnamespace, c.relname) as label, c.relkind = 'p' as partitioned,
       k.conname as name, siblings.unkeyed, siblings.has_rival,
       to_jsonb(k) -> 'conenforced' is distinct from 'false' as is_enforced,
       to_jsonb(k) -> 'conperiod' is not distinct from 'true' as has_period,
       exists (select from pg_index where indrelid = k.conrelid and indisunique and indisvalid
                 and indpred is null and (indkey::int2[])[0:indnkeyatts - 1] <@ k.conkey) as is_unique,
       k.confdeltype as on_delete, k.confmatchtype = 'f' as is_match_full, p.columns, p.pairs,
       exists (select from pg_index i
               where i.indrelid = k.conrelid and i.indisvalid and i.indkey[0] = any(k.conkey)
                 and (i.indkey::int2[]) @> k.conkey
                 and coalesce(pg_get_expr(i.indpred, i.indrelid) = any(p.not_null), true)) as indexed
from found, lateral (select * from pg_constraint where oid = found.oid offset 0) k,
lateral (select relname, relkind, relnamespace from pg_class where oid = k.conrelid offset 0) c,
-- Columns are compared as the key compares them: by its operator, casts and collation.
lateral (
    select string_agg(quote_ident(f.attname), ', ' order by place) as columns,
           array_agg(format('(%%I IS NOT NULL)', f.attname)) as not_null, array_agg(f.attname) as names,
           json_agg(json_build_object(
               'child', f.attname, 'parent', r.attname,
               'child_as', concat(
                   case when o.oprright not in (f.atttypid, 'anyenum'::regtype, 'anyarray'::regtype,
                                                'anyrange'::regtype, 'anymultirange'::regtype, 'record'::regtype)
                        then '::' || format_type(o.oprright, -1) end,
                   case when f.attcollation <> r.attcollation and 0 not in (f.attcollation, r.attcollation)
                        then ' COLLATE ' || (select case when collisdeterministic then f.attcollation
                                                         else oid end::regcollation
                                             from pg_collation where oid = r.attcollation) end),
               'parent_as',
               case when o.oprleft not in (r.atttypid, 'anyenum'::regtype, 'anyarray'::regtype,
                                           'anyrange'::regtype, 'anymultirange'::regtype, 'record'::regtype)
                    then '::' || format_type(o.oprleft, -1) else '' end,
               'operator', case when o.oprnamespace = 'pg_catalog'::regnamespace then o.oprname::text
                                else format('OPERATOR(%%s.%%s)', o.oprnamespace::regnamespace, o.oprname) end,
               'is_array', o.oprleft = 'anyarray'::regtype,
               'may_be_null', not f.attnotnull and f.attgenerated = ''
                              and not (select typnotnull from pg_type where oid = f.atttypid),
               'may_update', has_column_privilege(referencing, f.attname::text, 'update'))
               order by place) as pairs
    from unnest(k.conkey, k.confkey, k.conpfeqop) with ordinality as u (child, parent, operator, place)
    join pg_attribute f on (f.attrelid, f.attnum) = (k.conrelid, u.child)
    join pg_attribute r on (r.attrelid, r.attnum) = (k.confrelid, u.parent)
    join pg_operator o on o.oid = u.operator
) p,
-- Where only some partitions have the key, what the others have on the same columns.
lateral (
    with recursive tree (oid) as (
        select referencing where k.conrelid <> referencing
        union all
        select unnest(array(select inhrelid from pg_inherits where inhparent = tree.oid)) from tree)
    select coalesce(array_agg(oid::bigint order by oid) filter (where parents = '{}'), '{}') as unkeyed,
           coalesce(bool_or(referenced <> any(parents)), false) as has_rival
    from (select oid, array(select coalesce(pg_partition_root(confrelid), confrelid)::oid from pg_constraint
                            where conrelid = tree.oid and contype = 'f'
                              and p.names <@ array(select attname from pg_attribute
                                                   where attrelid = conrelid and attnum = any(conkey))) as parents
          from tree where (select relkind from pg_class where oid = tree.oid) <> 'p') leaves
) siblings
order by label, k.conname

-- name: members
-- Bits of tgtype: 1 row, 2 before, 8 delete, 16 update.
with recursive tree (root, oid) as (
    select oid, oid from unnest(%(oids)s::oid[]) oid
    union
    select root, inhrelid from tree join pg_inherits on inhparent = tree.oid
    where pg_partition_root(inhrelid) is not null
), trees as (
    select root, array_agg(oid order by oid) as oids from tree group by root
)
select c.oid::bigint, n.nspname as schema, c.relname as name,
       format('%%I.%%I', n.nspname, c.relname) as label, quote_ident(n.nspname) as schema_label,
       quote_ident(current_user) as role, c.relkind as kind, oids::bigint[] as tree,
       coalesce(pg_partition_root(c.oid), c.oid)::oid::bigint as whole,
       array(with recursive line (oid) as (
                 select inhrelid from pg_inherits where inhparent = c.oid and c.relkind = 'r'
                 union
                 select unnest(array(select inhrelid from pg_inherits where inhparent = line.oid)) from line)
             select oid::bigint from line
             where (select relpersistence from pg_class where oid = line.oid) <> 't' order by 1) as heirs,
       array(with recursive line (oid) as (
                 select inhparent from pg_inherits where inhrelid = c.oid and not c.relispartition
                 union
                 select unnest(array(select inhparent from pg_inherits where inhrelid = line.oid)) from line)
             select oid::bigint from line order by 1) as inherits_from,
       (select coalesce(json_object_agg(attname, format_type(atttypid, atttypmod) order by attnum), '{}')
        from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped) as columns,
       array(select confrelid::bigint from pg_constraint where conrelid = c.oid and contype = 'f'
             order by 1) as refers_to,
       has_schema_privilege(n.oid, 'usage') as may_use_schema,
       array(select one from unnest('{SELECT,UPDATE,DELETE}'::text[]) one where has_table_privilege(c.oid, one))
           as privileges, row_security_active(c.oid) as row_security,
       exists (select from pg_rewrite where ev_class = c.oid and ev_type = '4' and ev_enabled <> 'D')
           as has_delete_rule,
       exists (select from pg_rewrite where ev_class = c.oid and ev_type = '2' and ev_enabled <> 'D')
           as has_update_rule,
       skips_delete is true as may_skip_delete, skips_update is true as may_skip_update,
       c.relhasrules or on_delete is true as reacts_to_delete,
       c.relhasrules or on_update is true as reacts_to_update,
       (select min(relname::text) from pg_class where oid = any(oids) and relkind = 'f')
           as foreign_partition
from trees join pg_class c on c.oid = root join pg_namespace n on n.oid = c.relnamespace,
-- OFFSET 0 makes it search by table, and not read the triggers of every tenant's foreign keys.
lateral (select bool_or(tgtype & 11 = 11) as skips_delete, bool_or(tgtype & 19 = 19) as skips_update,
                bool_or(tgtype & 8 > 0 and not tgisinternal) as on_delete,
                bool_or(tgtype & 16 > 0 and (not tgisinternal or tgfoid::regproc::text ~ '_(cascade|set)'))
                    as on_update
         from unnest(oids) one, lateral (select * from pg_trigger where tgrelid = one offset 0) t
         where tgenabled <> 'D') triggers
order by c.oid
