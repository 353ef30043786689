-- name: replicas
-- A logical consumer connects to one database. It is no replica: max_slot_wal guards it.
select r.application_name as name, r.pid, r.reply_time, false as is_gone,
       case when r.state is null then 'Grant pg_monitor to pgdrain''s role.' end as why_unknown,
       case when replay_lsn < sent_lsn then extract(epoch from replay_lag)::float end as seconds,
       case when replay_lsn < sent_lsn
            then extract(epoch from clock_timestamp() - reply_time)::float end as silent_seconds
from pg_stat_replication r
where coalesce(r.state in ('streaming', 'catchup'), true)
  and r.pid not in (select pid from pg_stat_activity where datid is not null)

-- name: absent_replicas
-- An invalidated slot is 'lost'. It holds nothing back, although it may keep its restart_lsn.
select slot_name as name, null::int as pid, null::timestamptz as reply_time, false as is_gone,
       null::float as seconds, null::float as silent_seconds,
       format('The replica of the slot %%s is not connected.', slot_name) as why_unknown
from pg_replication_slots
where slot_type = 'physical' and not active and restart_lsn is not null and wal_status <> 'lost'

-- name: is_aurora
select true where to_regprocedure('aurora_replica_status()') is not null

-- name: aurora_replicas
-- Aurora goes on listing a deleted reader, with its last lag. AWS's drivers use the same 5 minutes.
select server_id as name, replica_lag_in_msec / 1000.0::float as seconds,
       (to_jsonb(s) ->> 'last_update_timestamp')::timestamptz < now() - interval '5 minutes'
           as is_gone,
       null::int as pid, null::timestamptz as reply_time, null::float as silent_seconds,
       null as why_unknown
from aurora_replica_status() s where session_id <> 'MASTER_SESSION_ID'

-- name: fullest_slot
select slot_name as name, (pg_current_wal_lsn() - restart_lsn)::bigint as bytes
from pg_replication_slots where restart_lsn is not null and wal_status <> 'lost'
order by 2 desc limit 1

-- name: longest_waiter
select * from pgdrain.longest_waiter()

-- name: others_work
-- Without pg_monitor, another role's session shows no state. The answer may then be null.
-- Monitoring never rests, so neither queries on the statistics nor RDS's own sessions count.
select case when bool_or(works) then true when count(*) = count(works) then false end as works
from (select case when query = '<insufficient privilege>'
                  then case when application_name = 'pgdrain' then false end
                  else backend_type = 'client backend' and query not like '/* pgdrain */%%'
                       and query <> '' and query !~ '\mpg_(stat_|statio_|current_wal_|locks\M)'
                       and (state in ('active', 'fastpath function call')
                            or state_change > clock_timestamp() - interval '1 second') end as works
      from pg_stat_activity
      where datname <> 'rdsadmin' and usesysid is not null and pid <> pg_backend_pid()) sessions

-- name: gentle_neighbours
select count(distinct datid) from pg_stat_activity
where datname <> current_database() and query like '/* pgdrain */ /* gentle */%%'
  and state_change > clock_timestamp() - interval '5 seconds'

-- name: buffer_bytes
select pg_size_bytes(current_setting('shared_buffers')) as bytes

-- name: archiving
-- No row if WAL is not archived.
select has_function_privilege('pg_ls_archive_statusdir()', 'execute') as may_list_files
where current_setting('archive_mode') <> 'off'

-- name: files_to_archive
select count(*) * pg_size_bytes(current_setting('wal_segment_size')) as bytes
from pg_ls_archive_statusdir() where name ~ '^[0-9A-F]{24}\.ready$'

-- name: wal_after_last_archived
-- Only a file that the archiver has tried since the server started shows how far it has come.
select greatest(floor((pg_current_wal_lsn() - '0/0') / size) * size
                - ('x' || substr(name, 9, 8))::bit(32)::bigint * 2::numeric ^ 32
                - (('x' || substr(name, 17, 8))::bit(32)::bigint + is_archived::int) * size,
                0)::bigint as bytes
from pg_size_bytes(current_setting('wal_segment_size')) size, pg_stat_archiver,
     lateral (values (last_archived_wal, last_archived_time, true),
                     (last_failed_wal, last_failed_time, false)) tried (name, at, is_archived)
where name ~ '^[0-9A-F]{24}$' and at > pg_postmaster_start_time()
order by at desc limit 1

-- name: any_vacuum
select true from pg_stat_get_progress_info('VACUUM') limit 1

-- name: forced_vacuums
-- A vacuum counts if its table is old enough to force one, so this needs no privilege. A vacuum of
-- a TOAST table counts for its owner.
select coalesce(t.oid, c.oid)::bigint as oid, coalesce(t.oid, c.oid)::regclass::text as name
from pg_locks l join pg_class c on c.oid = l.relation and c.relkind in ('r', 't')
left join pg_class t on c.relkind = 't' and t.reltoastrelid = c.oid
where l.pid in (select pid from pg_stat_progress_vacuum where datname = current_database())
  and l.mode = 'ShareUpdateExclusiveLock' and l.granted
  and (age(c.relfrozenxid) >= least(
           current_setting('autovacuum_freeze_max_age')::int,
           (select option_value::int from pg_options_to_table(c.reloptions)
            where option_name = 'autovacuum_freeze_max_age'))
       or mxid_age(c.relminmxid) >= current_setting('autovacuum_multixact_freeze_max_age')::int
       or l.pid in (select pid from pg_stat_activity where query like '%%to prevent wraparound)'))

-- name: table_locks
select l.relation::bigint as oid, l.relation::regclass::text as name
from pg_locks l join pg_class c on c.oid = l.relation
where l.database = (select oid from pg_database where datname = current_database())
  and l.mode in ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
  and l.locktype = 'relation' and c.relkind in ('r', 'p', 'm', 'v') and c.relpersistence <> 't'
order by l.granted desc limit 1

-- name: lock_holders
-- The oldest first. A prepared transaction has no pid.
select l.pid, a.usename as role, a.application_name as application
from pg_locks l left join pg_stat_activity a using (pid)
where l.database = (select oid from pg_database where datname = current_database())
  and l.locktype = 'relation'
  and l.relation in (select unnest(%(tables)s::oid[])
                     union select pg_partition_ancestors(unnest(%(tables)s::oid[]))::oid)
  and l.mode <> all(%(harmless)s::text[]) and l.pid is distinct from pg_backend_pid()
order by a.application_name is not distinct from 'pgdrain', l.granted desc, a.xact_start, l.pid
limit 1

-- name: locked_tables
select distinct relation::bigint as oid from pg_locks
where mode = 'AccessExclusiveLock' and relation is not null

-- name: vacuum_holders
-- What still sees rows that a run deleted: anything older than the run, or long open and older
-- than its end.
with run as (select age(xid(%(first_xid)s::xid8)) as age)
select case backend_type when 'walsender' then 'replica' else 'transaction' end as kind,
       pid::text as name
from pg_stat_activity, run
where (datname = current_database() or backend_type = 'walsender')
  and pid <> pg_backend_pid() and application_name <> 'pgdrain'
  and usename is not null and coalesce(query, '') !~* '^\s*vacuum'
  and (backend_xmin is not null or backend_xid is not null)
  and (greatest(age(backend_xmin), age(backend_xid)) >= run.age
       or xact_start < least(%(finished_at)s, now() - interval '10 seconds'))
union all
select 'slot', slot_name from pg_replication_slots, run
where age(xmin) >= run.age and wal_status is distinct from 'lost'
union all
select 'prepared', gid from pg_prepared_xacts
where database = current_database() and prepared < %(finished_at)s

-- name: last_restart
select pg_postmaster_start_time() as at

-- name: last_failover
-- A promoted replica learnt of everything up to this time by replaying WAL.
select pg_last_xact_replay_timestamp() as at
