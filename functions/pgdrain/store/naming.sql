-- name: read
select to_jsonb(s) ->> 'name' as name from pgdrain.settings s

-- name: write
update pgdrain.settings set name = %(name)s

-- name: identity
select concat(pg_postmaster_start_time(), ' ', current_database()) as identity,
       current_setting('transaction_read_only')::boolean as is_read_only
