-- name: are_stored
select where to_regclass('pgdrain.subjects') is not null

-- name: listing
select name, spec, search_path from pgdrain.subjects order by name

-- name: put
insert into pgdrain.subjects (name, spec, search_path) values (%(name)s, %(spec)s, %(search_path)s)
on conflict (name) do update
set spec = excluded.spec, search_path = excluded.search_path, applied_at = pgdrain.now()

-- name: remove
delete from pgdrain.subjects where name = %(name)s
