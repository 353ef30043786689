-- name: mark
select pgdrain.holds_mark() as mark

-- name: are_any
select from pgdrain.exempt_values limit 1

-- name: was_held
select from pgdrain.exempt_values
where column_id in (
    select column_id from pgdrain.exempt_sightings where table_label = format('%%I.%%I', %(schema)s::text, %(name)s::text)
    union
    select column_id from pgdrain.exempt_ways
    where (child_schema, child_name) = (%(schema)s::text, %(name)s::text) and not is_above)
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
