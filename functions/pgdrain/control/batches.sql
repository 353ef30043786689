-- name: begin
select * from pgdrain.begin_batch(
    %(lease.range_id)s, %(lease.token)s, %(takes_turns)s, %(lock_table)s, %(relids)s::oid[])

-- name: run
select * from pgdrain.batch(
    act => %(act)s, weigh => %(weigh)s, lock_table => %(lock_table)s, takes_turns => %(takes_turns)s,
    range_id => %(lease.range_id)s, own_token => %(lease.token)s, lease => %(lease.seconds)s,
    relids => %(relids)s::oid[], tallies => %(tallies)s, known_version => %(version)s,
    start => %(start)s, finish => %(finish)s, is_last => %(is_last)s, most_rows => %(most_rows)s,
    has_triggers => %(has_triggers)s, max_lock_wait => %(max_lock_wait)s, within => %(within)s)

-- name: standing
select coalesce(checkpoint, lo) as position, checkpoint_at, rows_deleted as rows from pgdrain.ranges
where id = %(lease.range_id)s and token = %(lease.token)s and state = 'leased'

-- name: try_each
select * from pgdrain.try_each(%(act)s, %(keys)s, %(within)s)

-- name: fail_as_too_large
select pgdrain.at_most(%(met)s, %(most)s)

-- name: refuse
select pgdrain.unless(null, %(reason)s)

-- name: writes
select oid::bigint, coalesce(pg_partition_root(oid), oid)::oid::bigint as whole,
       pg_stat_get_xact_tuples_inserted(oid) as inserted,
       pg_stat_get_xact_tuples_deleted(oid) as deleted, pg_stat_get_xact_tuples_updated(oid) as updated,
       current_setting('track_counts')::bool and xmin <> xid(pg_current_xact_id()) as is_counted
from pg_catalog.pg_class
where oid = any(coalesce(%(oids)s::oid[], (select pgdrain.written_tables())))
  and relkind = 'r' and relpersistence <> 't' and relnamespace <> 'pgdrain'::regnamespace

-- name: table_versions
select oid::bigint, md5(pgdrain.table_version(array[oid])) as version
from unnest(%(oids)s::oid[]) oid

-- name: family_version
select md5(pgdrain.table_version(%(relids)s::oid[])) as version

-- name: require_table_version
select pgdrain.require_table_version(%(relids)s::oid[], %(version)s)
