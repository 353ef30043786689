-- Its name in a fleet. pgdrain refuses a connection on which another name answers.
alter table pgdrain.settings add name text;

-- Where a policy's archives or a subject's ledger used to lie. Erasures go on looking there.
create table pgdrain.earlier_places (
    name      text,
    root      text,
    is_ledger boolean not null,
    left_at   timestamptz not null default pgdrain.now(),
    primary key (name, root)
);

-- This database is a copy, and has left the folder to its original. It then counts as removed.
alter table pgdrain.archive_folders add is_disowned boolean not null default false;

-- Turns on one server ----------------------------------------------------------------------------
-- An advisory lock stops no other database, but pg_locks shows it to all of them. If two take theirs
-- at the same instant, both give way and try again.
alter function pgdrain.begin_batch rename to lock_batch;

create function pgdrain.begin_batch(
    range_id bigint, own_token bigint, takes_turns boolean, lock_table text, relids oid[],
    out outcome text, out checkpoint_at timestamptz, out stands_at jsonb, out was_waiting boolean,
    out table_version text
) language plpgsql as $$
begin
    select * into outcome, checkpoint_at, stands_at, was_waiting, table_version
    from pgdrain.lock_batch(range_id, own_token, takes_turns, lock_table, relids);
    if takes_turns then
        if 1 < (select count(*) from pg_catalog.pg_locks
                where (locktype, classid, objid, objsubid) = ('advisory', 1885824114, 1, 2)) then
            outcome := 'no_turn';
        end if;
    end if;
end $$;
