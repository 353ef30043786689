-- name: note_applied
insert into pgdrain.versions (kind, name, spec, search_path, applied_by, role)
select *, %(by)s, session_user from pgdrain.unrecorded_rules order by name

-- name: note_edits
insert into pgdrain.versions (kind, name, spec, search_path)
select * from pgdrain.unrecorded_rules order by name

-- name: listing
select * from (
    table pgdrain.versions
    union all
    select null, *, pgdrain.now(), null, null from pgdrain.unrecorded_rules
) each order by name, kind, id
