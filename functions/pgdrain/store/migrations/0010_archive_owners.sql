-- Archive owners ---------------------------------------------------------------------------------
-- A copy of the database has these tables too. So a run's folder belongs to the database that made
-- it, and any other goes on in a new one. A folder with no owner on record is written no more.
alter table pgdrain.archives
    add owner     text[] not null default '{}', -- pgdrain.identities() at the last write
    add manifests text[] not null default '{}'; -- the SHA-256 of each one that was sent there

-- Set while a file lies only in a folder that its run has left.
alter table pgdrain.archive_files add left_in text;

-- Two hashes, of which one stays the same for as long as this is the same database. The first
-- outlasts a connection by another route, and the second a restart of the server.
create function pgdrain.identities(route text) returns text[] language plpgsql stable as $$
declare
    inside text := row((select oid from pg_database where datname = current_database()),
                       'pgdrain.archives'::regclass::oid);
    system text;
    timeline text;
begin
    begin -- A managed database may refuse either of these.
        system := (select system_identifier from pg_control_system());
        timeline := left(pg_walfile_name(pg_current_wal_lsn()), 8);
    exception when others then null;
    end;
    return array(select encode(sha256(textsend(inside || name)), 'hex') from unnest(array[
        extract(epoch from pg_postmaster_start_time())::text,
        row(system, timeline, inet_server_addr(), current_setting('port'), route)::text]) name);
end $$;

-- Each run's folder by name. It is never trimmed, because an archive outlives its run's history,
-- and a copy's folders may lie beside this database's.
create table pgdrain.archive_folders (
    run_id     bigint primary key,
    started_at timestamptz not null,
    name       text not null
);
insert into pgdrain.archive_folders
select id, created_at, split_part(location, '/', -1)
from pgdrain.archives join pgdrain.runs on id = run_id;

-- For a person to call. The run's folder stays as it is, and a worker writes the archive anew.
create function pgdrain.new_archive_folder(run bigint) returns boolean language sql as $$
    with left_it as (
        update pgdrain.archives
        set owner = '{}', is_closed = false, manifest_state = null, token = token + 1,
            writing_until = null, retry_at = null
        where run_id = run returning 1)
    select exists (table left_it)
$$;
