-- name: column
with own as (
    select attrelid, attnum, attnotnull, attgenerated, attidentity from pg_attribute
    where attrelid = any(%(oids)s::oid[]) and attname = %(name)s::text::name
)
select format_type(a.atttypid, a.atttypmod) as declared, t.typcategory = 'D' as is_a_time,
       exists (select from own where attnotnull) as is_never_null,
       exists (select from own where attgenerated <> '' or attidentity = 'a') as is_computed,
       has_column_privilege(a.attrelid, a.attnum, 'update') as may_update,
       -- A column that is in a partition key, or in its expression, has this odd dependency.
       (select min(refobjid::regclass::text) from own join pg_depend
            on (classid, objid, objsubid) = ('pg_class'::regclass, attrelid, attnum)
        where deptype = 'i' and refclassid = classid and refobjid = objid) as partitions_by_it,
       (select min(k.conrelid::regclass::text) from own
        join pg_depend d on (d.refclassid, d.refobjid, d.refobjsubid)
                            = ('pg_class'::regclass, attrelid, attnum)
        join pg_constraint k on (d.classid, d.objid) = ('pg_constraint'::regclass, k.oid)
        where k.confrelid = attrelid and attnum = any(k.confkey)) as referred_to_by
from pg_attribute a join pg_type t on t.oid = a.atttypid
where a.attrelid = (%(oids)s::oid[])[1] and a.attname = %(name)s::text::name

-- name: unique_indexes
-- An expression's columns are known only from pg_depend.
select indexrelid::regclass::text as name, used.columns,
       indpred is null and indexprs is null as is_whole,
       coalesce((to_jsonb(i) -> 'indnullsnotdistinct')::bool, false) as nulls_clash
from pg_index i, lateral (
    select array_agg(attname::text) as columns from pg_attribute
    where attrelid = indrelid
      and (attnum = any((indkey::int2[])[0:indnkeyatts - 1])
           or (indexprs is not null and attnum in (
               select refobjsubid from pg_depend
               where (classid, objid, refobjid) = ('pg_class'::regclass, indexrelid, indrelid))))
) used
where indrelid = any(%(oids)s::oid[]) and indisunique and used.columns && %(columns)s::text[]
order by indexrelid

-- name: checks
select conname as name, pg_get_expr(conbin, conrelid) as condition from pg_constraint
where conrelid = %(oid)s::oid and contype = 'c'
  and conkey <@ array(select attnum from pg_attribute
                      where attrelid = conrelid and attname = any(%(columns)s::name[]))
order by conname

-- name: overwritten
-- Since PostgreSQL 15, ON DELETE SET may name some of its key's columns. The dependencies of a
-- generated column belong to its default there, and to the column itself in 14.
select array(
    with written as (
        select attnum, attname from pg_attribute
        where attrelid = given.oid and attname = any(given.columns)
          and coalesce((select nullif(to_jsonb(k) -> 'confdelsetcols', 'null') @> to_jsonb(own.attnum)
                        from pg_constraint k join pg_attribute own on own.attrelid = k.conrelid
                        where k.oid = given.key and own.attname = pg_attribute.attname), true))
    select attname::text from written
    union
    select attname::text from pg_attribute join pg_attrdef f on (adrelid, adnum) = (attrelid, attnum)
    where attrelid = given.oid and attgenerated <> '' and exists (
        select from pg_depend
        where (refclassid, refobjid) = ('pg_class'::regclass, given.oid)
          and refobjsubid in (select attnum from written)
          and (classid, objid, objsubid) in (('pg_attrdef'::regclass, f.oid, 0),
                                             ('pg_class'::regclass, adrelid, adnum)))
) as columns
from rows from (jsonb_to_recordset(%(changes)s) as (oid oid, columns name[], key oid))
    with ordinality as given (oid, columns, key, place)
order by place

-- name: row_triggers
-- Bits of tgtype: 1 row, 2 before, 8 delete, 16 update.
select distinct tgname as name, tgtype & 2 > 0 as is_before, prosrc as source,
       case when proname = 'moddatetime' then string_to_array(encode(tgargs, 'escape'), '\000')
            else '{}' end as arguments,
       case when proname ~ '^tsvector_update_trigger' then string_to_array(encode(tgargs, 'escape'), '\000')
            else '{}' end as searchable
from pg_trigger t join pg_proc p on p.oid = tgfoid
where tgrelid = any(%(oids)s::oid[]) and tgenabled <> 'D' and not tgisinternal and tgtype & 1 > 0
  and tgtype & case when %(updated)s::text[] is null then 8 else 16 end > 0
  and (%(updated)s::text[] is null or tgattr::int2[] <@ '{}'
       or exists (select from pg_attribute where attrelid = tgrelid and attnum = any(tgattr::int2[])
                    and attname = any(%(updated)s::text[]::name[])))
  and concat(prosrc, pg_get_triggerdef(t.oid)) !~ 'pgdrain'
order by 1
