-- Its name in a fleet. pgdrain refuses a connection on which another name answers.
alter table pgdrain.settings add name text;

-- Each place where a subject's ledger used to lie, with the time until which it did.
alter table pgdrain.subjects add earlier_ledgers jsonb not null default '{}';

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
    if takes_turns then
        outcome := 'no_turn';
        if not pg_catalog.pg_try_advisory_xact_lock(1885824114, 1) then
            return;
        elsif 1 < (select count(*) from pg_catalog.pg_locks
                   where (locktype, classid, objid, objsubid) = ('advisory', 1885824114, 1, 2)) then
            return;
        end if;
    end if;
    select * into outcome, checkpoint_at, stands_at, was_waiting, table_version
    from pgdrain.lock_batch(range_id, own_token, false, lock_table, relids);
end $$;
