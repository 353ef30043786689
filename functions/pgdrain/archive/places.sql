-- name: note_left
insert into pgdrain.earlier_places values (%(place.name)s, %(place.root)s, %(place.is_ledger)s)
on conflict (name, root) do update set is_ledger = excluded.is_ledger, left_at = excluded.left_at

-- name: earlier
select name, root, left_at from pgdrain.earlier_places where is_ledger = %(is_ledger)s

-- name: disown
with forgotten as (delete from pgdrain.earlier_places)
update pgdrain.archive_folders f set is_disowned = true, removed_at = pgdrain.now()
where removed_at is null and not owner && (select pgdrain.addresses(%(route)s))
  and not exists (select from pgdrain.archives a where a.run_id = f.run_id and not is_closed)
returning run_id
