-- name: sees_all_sessions
select pg_has_role('pg_read_all_stats', 'usage') as sees

-- name: release_locks
select pg_catalog.pg_advisory_unlock_all()
