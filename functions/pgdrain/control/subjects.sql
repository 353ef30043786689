-- name: are_stored
select where to_regclass('pgdrain.subjects') is not null

-- name: listing
select name, spec, search_path from pgdrain.subjects order by name

-- name: put
insert into pgdrain.subjects as s (name, spec, search_path) values (%(name)s, %(spec)s, %(search_path)s)
on conflict (name) do update
set spec = excluded.spec, search_path = excluded.search_path, applied_at = pgdrain.now(),
    earlier_ledgers = s.earlier_ledgers || case when s.spec -> 'ledger' <> excluded.spec -> 'ledger'
        then jsonb_build_object(s.spec ->> 'ledger', pgdrain.now()) else '{}' end

-- name: earlier_ledgers
select key, value::timestamptz from pgdrain.subjects, jsonb_each_text(earlier_ledgers)
where name = %(name)s

-- name: remove
delete from pgdrain.subjects where name = %(name)s
