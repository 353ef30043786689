-- name: of_tables
-- pg_publication_tables lists every table of the database, and may hide a partition behind its root.
-- PostgreSQL 14 has no schemas, row filters or column lists in a publication, so pg_depend and
-- to_jsonb stand in for the catalogs and columns that it lacks.
with recursive line (leaf, oid, depth) as (
    select oid, oid, 0 from unnest(%(oids)s::oid[]) oid
    union all
    select leaf, inhparent, depth + 1 from line join pg_inherits on inhrelid = line.oid
    where pg_partition_root(inhrelid) is not null
), entries as (
    select leaf, depth, prpubid as publication, prrelid, to_jsonb(r) as entry
    from line join pg_publication_rel r on prrelid = line.oid
    union all
    select leaf, depth, p.refobjid, null, null
    from line join pg_class c on c.oid = line.oid
    join pg_depend s on (s.refclassid, s.refobjid) = ('pg_namespace'::regclass, c.relnamespace)
                    and s.classid = (select to_regclass('pg_catalog.pg_publication_namespace'))
    join pg_depend p on (p.classid, p.objid, p.refclassid)
                        = (s.classid, s.objid, 'pg_publication'::regclass)
    union all
    select leaf, depth, p.oid, null, null from line, pg_publication p where puballtables and depth = 0
), ruling as (
    -- The filter and the list are those of the topmost table if it is published by way of that.
    select distinct on (leaf, p.oid) leaf, pubname, pubdelete, pubupdate, prrelid,
           case when pubviaroot or depth = 0 then entry end as entry
    from entries join pg_publication p on p.oid = publication
    order by leaf, p.oid, case when pubviaroot then -depth else depth end, prrelid
)
select c.oid::bigint, format('%%s.%%I', c.relnamespace::regnamespace, c.relname) as label,
       quote_ident(pubname) as publication, pubdelete as deletes, pubupdate as updates,
       c.relreplident = 'f' or identity <> '{}' as has_identity,
       array(select unnest(filtered) where c.relreplident <> 'f'
             except select unnest(identity) order by 1) as filtered_by,
       listed <> '{}' as has_column_list, c.relreplident = 'f' as is_identity_full,
       array(select unnest(identity) where listed <> '{}'
             except select unnest(listed) order by 1) as unlisted
from ruling join pg_class c on c.oid = leaf and c.relkind = 'r' and c.relpersistence = 'p',
lateral (select
    array(select attname::text from pg_index
          join pg_attribute on attrelid = indrelid and attnum = any((indkey::int2[])[0:indnkeyatts - 1])
          where indrelid = c.oid and indimmediate and indisvalid
            and case c.relreplident when 'd' then indisprimary when 'i' then indisreplident end)
        as identity,
    array(select attname::text from pg_attribute
          where attrelid = prrelid and entry ->> 'prqual' like '%%:varattno ' || attnum || ' %%')
        as filtered,
    array(select attname::text from pg_attribute
          where attrelid = prrelid and entry ->> 'prattrs' ~ ('\m' || attnum || '\M')) as listed
) columns
order by label, pubname

-- name: of_control_schema
select pubname from pg_publication
where puballtables or oid in (
    select p.refobjid from pg_depend s join pg_depend p using (classid, objid)
    where (s.refclassid, s.refobjid) = ('pg_namespace'::regclass, to_regnamespace('pgdrain'))
      and classid = to_regclass('pg_catalog.pg_publication_namespace')
      and p.refclassid = 'pg_publication'::regclass)
order by 1
