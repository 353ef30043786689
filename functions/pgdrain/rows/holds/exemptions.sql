-- name: was_any_placed
select from pgdrain.exempt_columns limit 1

-- name: can_be_read
select from pg_class
where relnamespace = to_regnamespace('pgdrain') and relname = 'exempt_ways'
  and has_schema_privilege(relnamespace, 'usage') and has_table_privilege(oid, 'select')

-- name: in_force
-- In a table that it has been seen in, a column is known by its number, which a rename keeps. Any
-- column that has one of its names counts too. The number 0 stands for none at all.
with places as (
    select t.column_id, t.relid, found.number, found.number = any(numbered) or numbered = '{}' as is_own
    from pgdrain.exempt_tables t,
    lateral (select array(select column_number from pgdrain.exempt_sightings
                          where (column_id, table_oid, relation) = (t.column_id, t.relid, t.relid))
                        as numbered,
                    array(select attnum from pg_attribute join pgdrain.exempt_sightings
                                             on (column_id, column_name) = (t.column_id, attname)
                          where attrelid = t.relid) as named) seen,
    lateral (select distinct unnest(coalesce(nullif(numbered || named, '{}'), '{0}')) as number) found
    where %(ids)s::int[] is null or t.column_id = any(%(ids)s)
)
select c.id, t.relid::bigint,
       (select format('%%I.%%I', n.nspname, relname) from pg_class r
        join pg_namespace n on n.oid = relnamespace where r.oid = t.relid) as label,
       array(with recursive tree (oid) as (
                 select t.relid
                 union
                 select inhrelid from pg_inherits join tree on inhparent = tree.oid)
             select oid::bigint from tree order by 1) as covers,
       coalesce(pg_partition_root(t.relid), t.relid)::oid::bigint as root,
       coalesce(a.attname, c.column_name) as "column", t.number, t.is_own,
       coalesce(now_type = c.type
                or array[now_type::regtype, c.type] <@ '{int2,int4,int8}'
                or array[now_type::regtype, c.type] <@ '{text,varchar}', false)
           and not pgdrain.has_lost_a_label(c.id, c.type) as is_intact,
       format_type(coalesce(now_type, c.type), -1) as type, c.flows,
       exists (select from pg_index join pg_class x on x.oid = indexrelid
               where indrelid = t.relid and indkey[0] = t.number and indisvalid and indpred is null
                 and x.relam = (select oid from pg_am where amname = 'btree')) as is_indexed,
       case when c.filter_hashes = pgdrain.hashes() then length(c.filter) else 0 end as filter_bytes,
       (select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each_text(c.other_columns)
        join pg_attribute on (attrelid, attname) = (t.relid, key::name)
        where pgdrain.base_type(atttypid) = to_regtype(value)) as other_columns,
       exists (select from pg_collation where oid = a.attcollation and not collisdeterministic)
           as has_loose_collation,
       coalesce((select format('OPERATOR(%%s.=)', oprnamespace::regnamespace) from pg_operator
                 where (oprname, oprleft, oprright) = ('=', now_type, now_type)
                   and oprnamespace <> 'pg_catalog'::regnamespace
                 order by oid limit 1), '=') as equals
from pgdrain.exempt_columns c join places t on t.column_id = c.id
left join pg_attribute a on (a.attrelid, a.attnum) = (t.relid, t.number) and not a.attisdropped,
pgdrain.base_type(a.atttypid) now_type
order by c.id, t.relid, not t.is_own, t.number

-- name: on_tables
select column_id from pgdrain.exempt_sightings where relation = any(%(oids)s::oid[]::regclass[])
union
select column_id from pgdrain.exempt_sightings
where table_label = any(array(select format('%%I.%%I', nspname, relname)
                              from pg_class c join pg_namespace n on n.oid = relnamespace
                              where c.oid = any(%(oids)s::oid[])))
union
select id from pgdrain.exempt_columns
where partitions <> '{}' and partitions && %(oids)s::oid[]::regclass[]

-- name: raise_version
update pgdrain.exempt_version set version = version + 1

-- name: lock
lock table pgdrain.exemptions in share row exclusive mode

-- name: columns_of
select distinct c.id, s.column_name as name,
       (select format_type(oid, -1) from pg_type where oid = c.type) as type
from pgdrain.exempt_columns c join pgdrain.exempt_sightings s on s.column_id = c.id
where c.id in (select column_id from pgdrain.exempt_sightings
               where relation = %(oid)s::oid or table_label = %(label)s)
order by 1, 2

-- name: tables
select distinct table_label as label, part[1] as schema, part[2] as name
from pgdrain.exempt_sightings, parse_ident(table_label) part

-- name: put_column
-- An entry is reused only if nothing has changed. One whose column is gone waits for a person.
with known as (
    select id from pgdrain.exempt_columns c
    where (type, flows, other_columns) = (%(type)s::text::regtype, %(flows)s, %(others)s)
      and not pgdrain.has_lost_a_label(id, type) and (
        select bool_and((relation, table_oid, table_label, column_name, column_number)
                        = (%(table.oid)s::oid, %(table.oid)s::oid, %(table.label)s, %(column.name)s::text,
                           %(column.number)s))
        from pgdrain.exempt_sightings where column_id = c.id)
    limit 1
), added as (
    insert into pgdrain.exempt_columns (table_label, column_name, type, flows, other_columns, newest_table)
    select %(table.label)s, %(column.name)s::text, %(type)s::text::regtype, %(flows)s, %(others)s,
           (select max(oid) from pg_class)
    where not exists (table known)
    returning id
)
table known union all table added

-- name: note_sighting
insert into pgdrain.exempt_sightings
values (%(id)s, %(oid)s::oid, %(oid)s::oid, %(label)s, %(name)s::text, %(number)s)
on conflict do nothing

-- name: note_partitions
update pgdrain.exempt_columns
set partitions = array(select oid::regclass from pg_class
                       where oid = any(%(oids)s::oid[]) and relispartition order by oid)
where id = %(id)s

-- name: forget_table
delete from pgdrain.exempt_sightings
where column_id = %(id)s and (relation = %(oid)s::oid or table_label = %(label)s)

-- name: add
insert into pgdrain.exemptions (column_id, value, other_values, reason, added_by, until)
select %(column_id)s, value, others, %(reason)s, %(by)s, %(until)s
from (select value collate "C", coalesce(others, '{}')
      from rows from (unnest(%(values)s::text[]), jsonb_array_elements(%(other_values)s)) given (value, others)
      except
      select value, other_values from pgdrain.exemptions
      where column_id = %(column_id)s and removed_at is null and reason = %(reason)s
        and until is not distinct from %(until)s) new (value, others)
order by length(value), value

-- name: count_in_force
select count(*) from pgdrain.exempt_values where column_id = %(column_id)s

-- name: with_outdated_filter
select id from pgdrain.exempt_columns where filter_hashes is distinct from pgdrain.hashes()

-- name: set_filter
update pgdrain.exempt_columns set filter = decode(%(hex)s, 'hex'), filter_hashes = pgdrain.hashes()
where id = %(column_id)s

-- name: analyze
analyze pgdrain.exemptions

-- name: remove
update pgdrain.exemptions
set removed_at = pgdrain.now(), removed_by = %(by)s, removal_reason = %(reason)s
where id in (select unnest(%(ids)s::bigint[]))
returning reason

-- name: listing
select c.table_label as "table", c.column_name as "column", e.*, v.id is not null as in_force,
       not c.flows as "only"
from pgdrain.exemptions e
join pgdrain.exempt_columns c on c.id = e.column_id
left join pgdrain.exempt_values v on v.id = e.id
where %(ended_too)s or v.id is not null
order by e.id

-- name: together
select c.table_label as "table", c.column_name as "column", e.*, g.in_force, g.count, g."values",
       not c.flows as "only"
from (select min(e.id) as id, count(*), v.id is not null as in_force,
             (array_agg(e.value order by e.id))[:10] as "values"
      from pgdrain.exemptions e left join pgdrain.exempt_values v on v.id = e.id
      where coalesce(least(e.removed_at, e.until) >= %(since)s, true)
      group by e.column_id, e.reason, e.added_by, e.added_at, e.until, e.removed_at, 3) g
join pgdrain.exemptions e using (id)
join pgdrain.exempt_columns c on c.id = e.column_id
order by e.id
