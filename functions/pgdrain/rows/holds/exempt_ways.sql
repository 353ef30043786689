-- name: claim
-- A dump gives the tables other oids, which are most often lower.
update pgdrain.exempt_columns set newest_table = least(newest_table, (select max(oid) from pg_class))
where id = (select id from pgdrain.exempt_columns where id = %(column_id)s for no key update skip locked)

-- name: of_hold
select id, column_id, is_above, child::oid::bigint, child_label, parent::oid::bigint, parent_label,
       key_name, columns,
       columns <@ array(select attname::text from pg_attribute where attrelid = child) as columns_remain
from pgdrain.exempt_ways where column_id = %(column_id)s order by id

-- name: into
select id, column_id, is_above, child::oid::bigint, child_label, parent::oid::bigint, parent_label,
       key_name, columns,
       columns <@ array(select attname::text from pg_attribute where attrelid = child) as columns_remain
from pgdrain.exempt_ways w
where (child = any(%(oids)s::oid[]::regclass[]) or child_label = any(%(labels)s::text[]))
  and not is_above and exists (select from pgdrain.exempt_values where column_id = w.column_id offset 0)
  and (select flows from pgdrain.exempt_columns where id = w.column_id) = %(flows)s
order by id

-- name: orphans
-- OFFSET 0 makes the cheap tests come first, so that other tenants' holds cost nothing.
select id as column_id, table_label as label, null as columns, newest_table::bigint
from (select * from pgdrain.exempt_columns
      where id = any(%(ids)s::int[])
         or id = any(array(select column_id from pgdrain.exempt_ways
                           where is_above and parent = any(%(oids)s::oid[]::regclass[])))
         or (newest_table < %(newest)s::oid
             and coalesce((parse_ident(table_label))[1] = any(%(schemas)s::text[]), true))
      offset 0) c
where not exists (select from pgdrain.exempt_tables where column_id = c.id offset 0)
  and exists (select from pgdrain.exempt_values where column_id = c.id offset 0)
union all
select column_id, child_label, columns, newest_table::bigint
from (select w.*, newest_table from pgdrain.exempt_ways w join pgdrain.exempt_columns c on c.id = column_id
      where not is_above and newest_table < %(newest)s::oid
        and (%(schemas)s::text[] is null or child_schema = any(%(schemas)s::text[]::name[]))
      offset 0) w
where not exists (select from pg_class where oid = child offset 0)
  and not exists (select from pg_class
                  where relnamespace = (select oid from pg_namespace where nspname = child_schema)
                    and relname = child_name offset 0)
  and exists (select from pgdrain.exempt_values where column_id = w.column_id offset 0)

-- name: labels_in_use
select child_label from pgdrain.exempt_ways
where column_id = %(column_id)s
  and exists (select from pg_class
              where relnamespace = (select oid from pg_namespace where nspname = child_schema)
                and relname = child_name and relkind in ('r', 'p') offset 0)

-- name: placed_on
select table_label as "table", column_name as "column" from pgdrain.exempt_columns where id = %(column_id)s

-- name: add
insert into pgdrain.exempt_ways
    (column_id, is_above, child, child_schema, child_name, child_label, parent, parent_label, key_name, columns)
select %(column_id)s, is_above, child, (parse_ident(child_label))[1], (parse_ident(child_label))[2],
       child_label, parent, parent_label, key_name, columns
from jsonb_to_recordset(%(ways)s) as given (
    is_above bool, child oid, child_label text, parent oid, parent_label text, key_name name, columns text[])

-- name: remove
delete from pgdrain.exempt_ways where id = any(%(ids)s::bigint[])

-- name: note_partitions
with dropped as (
    delete from pgdrain.joined_partitions where not exists (select from pg_class where oid = partition)
)
insert into pgdrain.joined_partitions
select relid, whole from unnest(%(oids)s::oid[]::regclass[]) whole, pg_partition_tree(whole)
where level > 0 order by 1 on conflict do nothing

-- name: detached
select partition::oid::bigint, whole::oid::bigint from pgdrain.joined_partitions
where exists (select from pg_class where oid = partition and relkind in ('r', 'p') and not relispartition)

-- name: note_given_up
insert into pgdrain.exempt_tables_given_up (column_id, table_label, given_up_by, reason)
select %(column_id)s, unnest(%(labels)s::text[]), %(by)s, %(reason)s

-- name: given_up
select table_label as "table", given_up_by as "by", given_up_at as at, reason
from pgdrain.exempt_tables_given_up where column_id = %(column_id)s order by id
