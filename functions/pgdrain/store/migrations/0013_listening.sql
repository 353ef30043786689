-- Timetables -------------------------------------------------------------------------------------
-- Beside the application, all workers of one pace take turns. Each sequence holds the time until
-- which turns are booked, in microseconds since 1970. Unlike a row, it leaves no dead versions.
create sequence pgdrain.normal_turns;
create sequence pgdrain.gentle_turns;

-- Books `seconds`, and returns the wait until they begin. A booking that lies over five minutes
-- ahead was made while the clock was wrong.
create function pgdrain.book_turn(timetable regclass, seconds float) returns float
language plpgsql as $$
declare
    present bigint;
    begins bigint;
begin
    perform pg_catalog.pg_advisory_xact_lock(1885824114, 4);
    present := extract(epoch from pg_catalog.clock_timestamp()) * 1e6;
    begins := pg_catalog.nextval(timetable);
    if begins not between present and present + 300e6 then
        begins := present;
    end if;
    perform pg_catalog.setval(timetable, begins + (seconds * 1e6)::bigint, false);
    return (begins - present) / 1e6;
end $$;

-- Measuring --------------------------------------------------------------------------------------
-- The bytes of these tables that this session has had to read into shared buffers. Only the growth
-- within one transaction, or within one message, means anything.
create function pgdrain.bytes_read(relids oid[]) returns bigint language plpgsql
set search_path = pg_catalog as $$
declare
    pages bigint := 0;
    relid oid;
begin
    foreach relid in array relids loop
        pages := pages + pg_stat_get_xact_blocks_fetched(relid) - pg_stat_get_xact_blocks_hit(relid);
    end loop;
    return pages * current_setting('block_size')::integer;
exception when others then -- A managed database may refuse these functions.
    return 0;
end $$;

-- Workers note these about once a second.
alter table pgdrain.runs
    add worked_at  timestamptz,
    add worked_for interval not null default '0', -- the time in which any worker was on it
    add slowed_by  text;

-- `[database]` as it was before its last change, by which a rollback is known.
alter table pgdrain.settings add replaced_limits jsonb;
