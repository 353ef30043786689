-- name: add
-- A pass over blocked rows goes down by id. A row that is blocked again takes a new, higher id, so
-- that the same pass does not meet it twice.
insert into pgdrain.blocked_rows (run_id, relid, range_id, key, error_class, reason, table_label, key_columns)
select %(run_id)s, %(relid)s, %(range_id)s, item -> 0, item ->> 1, item ->> 2, item ->> 3,
       array(select jsonb_array_elements_text(nullif(item -> 4, 'null')))
from jsonb_array_elements(%(rows)s) item
on conflict (run_id, relid, key) do update
set id = excluded.id, range_id = excluded.range_id, error_class = excluded.error_class,
    reason = excluded.reason

-- name: count_in_range
select count(*) as n from pgdrain.blocked_rows where range_id = %(range_id)s

-- name: totals
select count(*) as rows,
       coalesce(bool_or(error_class = any(%(lock_classes)s)), false) as any_locked
from pgdrain.blocked_rows where run_id = %(run_id)s

-- name: below
select id, key from pgdrain.blocked_rows
where run_id = %(run_id)s and relid = %(relid)s and id < %(id)s
order by id desc limit %(most)s

-- name: forget_keys
delete from pgdrain.blocked_rows
where run_id = %(run_id)s and relid = %(relid)s
  and key in (select jsonb_array_elements(%(keys)s))

-- name: forget_passed
delete from pgdrain.blocked_rows
where run_id = %(run_id)s and relid = %(relid)s and id >= %(lowest)s and id < %(start)s

-- name: forget_table
delete from pgdrain.blocked_rows where run_id = %(run_id)s and relid = %(relid)s

-- name: first
-- The table's plan has the names of its key's columns. Without one, they are numbered.
select coalesce(table_label, plan ->> 'label') as "table", error_class, reason,
       (select json_object_agg(coalesce(key_columns[n], plan #>> array['key', (n - 1)::text, 'name'], n::text),
                               value order by n)
        from jsonb_array_elements_text(key) with ordinality as each (value, n)) as key
from (select * from pgdrain.blocked_rows where run_id = %(run_id)s order by id limit %(most)s) b
left join lateral (select plan from pgdrain.leaves where (run_id, relid) = (b.run_id, b.relid)
                   order by id desc limit 1) latest on true
order by id
