-- name: abandoned_queries
-- The job's running queries that were sent under the given lease, or under one that has ended.
-- A query under a newer token than this snapshot knows is a live attempt's, and is left alone.
select a.pid, a.query_start
from pg_stat_activity a,
     regexp_match(a.query, '^/\* pgdrain range (\d{1,18}), lease (\d{1,18}) \*/') mark
join pgdrain.ranges g on g.id = mark[1]::bigint
join pgdrain.runs r on r.id = g.run_id
where a.datname = current_database() and a.backend_type = 'client backend' and a.state <> 'idle'
  and r.name = %(lease.name)s
  and (mark[2]::bigint < g.token
       or mark[2]::bigint = g.token
          and (g.state <> 'leased' or (g.id, g.token) = (%(lease.range_id)s, %(lease.token)s)))

-- name: end_query
-- A pooler may have given the backend to another client since the query was seen.
select pg_terminate_backend(pid) as signalled from pg_stat_activity
where pid = %(pid)s and query_start = %(query_start)s and state <> 'idle'

-- name: must_end
select from pgdrain.runs
where id = %(id)s and (is_over or (stopped_at is null and deadline_at <= pgdrain.now()))

-- name: keep_from_failing
-- A job that has committed must not fail before it is concluded, or a backfill would repeat it.
update pgdrain.runs set deadline_at = greatest(deadline_at, pgdrain.now() + interval '1 hour')
where id = %(id)s and not is_over

-- name: watch_client
-- A pooler would pass a session-wide setting on to other clients. Behind one, the pids differ.
select pg_catalog.set_config('client_connection_check_interval', '1s', %(local)s) as checks_every
where %(local)s or pg_catalog.pg_backend_pid() = %(pid)s

-- name: set_settings
select pg_catalog.set_config('pgdrain.slot', %(slot)s, true) as slot,
       pg_catalog.set_config('pgdrain.payload', %(payload)s, true) as payload
