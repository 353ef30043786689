-- name: take_turns
select pg_advisory_xact_lock(%(key)s)

-- name: find_ledger
select exists (select from pg_namespace where nspname = 'pgdrain') as has_schema,
       exists (select from pg_tables where (schemaname, tablename) = ('pgdrain', 'migrations'))
           as has_ledger,
       quote_ident(current_database()) as database, quote_ident(current_user) as role

-- name: create_schema
create schema pgdrain

-- name: create_ledger
-- needs_version is the oldest code that may work on the schema. Every release obeys it.
create table pgdrain.migrations (
    version       integer primary key,
    needs_version integer not null default 1,
    applied_at    timestamptz not null default now()
)

-- name: record
insert into pgdrain.migrations (version, needs_version) values (%(version)s, %(version)s)

-- name: newest
select coalesce(max(version), 0) as version from pgdrain.migrations

-- name: lock_out_workers
-- A batch locks its range before anything else, so this comes before the migration's other locks.
lock table pgdrain.ranges in access exclusive mode

-- name: take_leases
with ranges as (
    update pgdrain.ranges set state = 'pending', token = token + 1, lease_expires_at = null
    where state = 'leased'
)
update pgdrain.archives set token = token + 1, writing_until = null where writing_until is not null

-- name: survey
-- Every claim and tick reads `migrations` first, so once that is locked they wait with no lock in
-- hand. A batch begins with `ranges`. The two tables that the application writes to stay open.
-- LOCK on a view would take in the catalogs that it reads, so an ALTER that changes nothing locks it.
select string_agg(format(case relkind when 'v' then 'alter view %%s reset (check_option);'
                                      else 'lock table %%s;' end, oid::regclass), ' '
                  order by relname <> 'migrations', relname <> 'ranges', relkind, relname) as locks,
       current_setting('statement_timeout') as statement_timeout,
       extract(epoch from current_setting('deadlock_timeout')::interval)::float as deadlock_seconds
from pg_class
where relnamespace = 'pgdrain'::regnamespace and relkind in ('r', 'v')
  and relname not in ('cron_schedules', 'erasure_requests') and pg_has_role(relowner, 'usage')
