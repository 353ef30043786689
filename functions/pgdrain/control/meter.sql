-- name: start
-- It has no column, so that it adds no result to the message that it goes with.
select
where pg_catalog.set_config('pgdrain.bytes_read', pgdrain.bytes_read(%(tables)s::oid[])::text, true)
      is null

-- name: reading
-- This also runs after a COMMIT, under the session's own settings.
select pg_catalog.date_part('epoch', pg_catalog.age(pg_catalog.clock_timestamp(),
                                                    pg_catalog.statement_timestamp())) as seconds,
       pgdrain.bytes_read(%(tables)s::oid[]) as bytes_read,
       pg_catalog.current_setting('pgdrain.bytes_read', true) as bytes_at_start
