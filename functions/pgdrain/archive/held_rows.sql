-- name: mark
select pgdrain.holds_mark() as mark

-- name: are_any
select from pgdrain.exempt_values limit 1

-- name: may_be_held
-- A tenant that is dropped with its schema has no successor.
select from (select distinct column_id from pgdrain.exempt_values) held
where exists (select from pgdrain.exempt_sightings where column_id = held.column_id
                and (table_label = format('%%I.%%I', %(schema)s::text, %(name)s::text)
                     or (column_name = any(%(columns)s::text[]) and %(schema)s::text in (select nspname from pg_namespace))))
   or exists (select from pgdrain.exempt_ways where column_id = held.column_id and not is_above
                and child_schema = %(schema)s::text and (child_name = %(name)s::text or columns <@ %(columns)s::text[]))
limit 1

-- name: count
select count(*) from pgdrain.held_in_archives where mark = %(mark)s

-- name: searched
select coalesce(max(segments), 0) as segments from pgdrain.archive_searches
where (mark, run_id, purpose) = (%(mark)s, %(run_id)s, %(purpose)s)

-- name: note_searched
insert into pgdrain.archive_searches values (%(mark)s, %(run_id)s, %(purpose)s, %(segments)s)
on conflict (mark, run_id, purpose) do update set segments = excluded.segments

-- name: forget_others
with searches as (delete from pgdrain.archive_searches where mark <> %(mark)s)
delete from pgdrain.held_in_archives where mark <> %(mark)s
