-- name: are_any
select where exists (select from pgdrain.archive_folders where removed_at is null)
          or exists (select from pgdrain.definitions where spec ? 'archive')

-- name: unwritten
select shape, false as is_parked from pgdrain.spool where run_id = %(run_id)s
union
select shape, true from pgdrain.parked_tables where run_id = %(run_id)s
