-- Subjects and requests --------------------------------------------------------------------------

create table pgdrain.subjects (
    name        text primary key,
    spec        jsonb not null,
    search_path text not null,
    applied_at  timestamptz not null default pgdrain.now()
);

-- The application inserts `subject` and `key`. Requests are the proof, so they are never trimmed.
create table pgdrain.erasure_requests (
    id           bigint generated always as identity primary key,
    subject      text not null,
    key          text not null,
    state        text not null default 'new',
    is_open      boolean not null generated always as
                     (state not in ('erased', 'not_found', 'repeated', 'cancelled')) stored,
    reason       text,
    requested_by text not null default session_user,
    requested_at timestamptz not null default pgdrain.now(),
    approved_by  text,
    is_replay    boolean not null default false, -- It has had its grace already.
    due_at       timestamptz,
    begun_at     timestamptz, -- when the first row was taken
    ended_at     timestamptz,
    run_id       bigint,
    retry_at     timestamptz,
    held_under   text,        -- pgdrain.holds_mark(), when it met an exempt row
    found_in     integer not null default 0,   -- the last round of its run that found a row
    stuck_in     text[] not null default '{}', -- the archives that may still have its rows
    in_ledger    boolean not null default false,
    -- These five tell the person from one who gets the same key later.
    was_there    boolean,     -- at the first look
    row_created  timestamptz, -- This and `traits` go when the request ends.
    traits       jsonb,       -- short, salted hashes of the row's texts
    gone_at      timestamptz, -- when its row was first missed or deleted
    cleared_at   timestamptz, -- when the tables were first found to have nothing of the person
    constraint state_is_known check (state in ('new', 'waiting', 'erasing', 'exempt', 'held', 'blocked',
        'invalid', 'erased', 'not_found', 'repeated', 'cancelled')),
    constraint subject_is_at_most_200_characters check (length(subject) <= 200),
    constraint key_is_at_most_400_characters check (length(key) <= 400)
);
create index on pgdrain.erasure_requests (state, subject) where is_open;
create index on pgdrain.erasure_requests (run_id);
create index on pgdrain.erasure_requests using hash (key);

-- A request that waits for a hold is not late, because it may not go on.
create function pgdrain.is_overdue(request pgdrain.erasure_requests) returns boolean
language sql stable as $$
    select request.is_open and request.state <> 'exempt' and pgdrain.now() > (
        select coalesce(request.due_at, request.requested_at + coalesce(pgdrain.duration(spec, 'grace'), '0'))
               + coalesce(pgdrain.duration(spec, 'max_behind'), '1 day')
        from (select) always left join pgdrain.subjects on name = request.subject)
$$;

create table pgdrain.erasure_counts (
    request_id  bigint not null references pgdrain.erasure_requests on delete cascade,
    table_label text not null,
    effect      text not null,
    is_archived boolean not null,
    rows        bigint not null,
    primary key (request_id, table_label, effect, is_archived)
);

-- Working state ----------------------------------------------------------------------------------
-- A dry run or an export has a negative number in place of a request's or a run's id.

-- The person's rows that others may refer to, with only the columns that they can refer to. So
-- those others are still found once such a row has gone. They are kept until the request ends.
create table pgdrain.erasure_parents (
    id         bigint generated always as identity primary key,
    request_id bigint not null,
    step       text not null,
    digest     uuid not null,
    row        jsonb not null,
    noted_at   timestamptz not null default pgdrain.now(),
    unique (request_id, step, digest)
);
create index on pgdrain.erasure_parents (step, id);

-- Each archive file has been searched for the children of the parents up to this id.
create table pgdrain.erasure_searches (
    run_id bigint not null,
    search text not null,
    up_to  bigint not null,
    primary key (run_id, search)
);

-- The file of an archive that is being replaced. Once `is_decided`, anyone may finish that.
create table pgdrain.archive_rewrites (
    location   text primary key,
    old_path   text not null,
    new_file   jsonb not null,
    is_decided boolean not null default false
);

-- A stored error without the values that it may quote. A constraint's error has them only in its
-- detail. A trigger's own error, and one about bad data, may have them anywhere.
create function pgdrain.without_values(class text, error text, instead text) returns text
language sql immutable as $$
    select case when error is null then null
                when class ~ '^[0-9A-Z]{5}$' and class !~ '^(08|23|25|40|42|5[3-8]|PD)' then instead
                when class ~ '^23' and error !~ 'constraint|partition' then instead
                when error ~ 'does not fit: ' then instead
                else pg_catalog.regexp_replace(error, '\. (Key \(|Failing row |Partition key ).*', '.') end
$$;

-- Copies -----------------------------------------------------------------------------------------
-- The tables in which pgdrain has left rows of another: those of `move_to` and of
-- `restore --into`, and detached partitions.

create table pgdrain.copies (
    copy     regclass not null,
    original regclass not null,
    label    text not null,   -- of the original, which a migration may rebuild under the same name
    columns  text[] not null, -- that the original has had
    has_changes boolean not null,
    primary key (original, copy)
);

create function pgdrain.note_copy(copy_oid oid, of_oid oid, only_changes boolean) returns void
language sql set search_path = pg_catalog as $$
    insert into pgdrain.copies as known
    select copy_oid, oid, format('%s.%I', relnamespace::regnamespace, relname),
           array(select attname::text from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped),
           only_changes
    from pg_class c where oid = coalesce(pg_partition_root(of_oid), of_oid)
    on conflict (original, copy) do update
    set label = excluded.label, columns = array(select distinct unnest(known.columns || excluded.columns))
$$;

create function pgdrain.note_moves(target jsonb) returns void language sql
set search_path = pg_catalog as $$
    with recursive going (oid) as (
        select named::text::oid from jsonb_path_query(
            jsonb_build_array(target) || coalesce(target -> 'children', '[]'), '$[*].oid') named
        union
        select inhrelid from pg_inherits join going on inhparent = going.oid
        where pg_partition_root(inhrelid) is null
    )
    select pgdrain.note_copy(moved.oid, own.oid, false)
    from going join pg_class own using (oid)
    join pg_class moved on moved.relname = own.relname and moved.relnamespace = (
        select oid from pg_namespace where nspname = (target ->> 'move_to')::name)
$$;

create function pgdrain.note_planned_moves() returns trigger language plpgsql as $$
begin
    perform pgdrain.note_moves(new.target);
    return null;
end $$;
create trigger note_moves after insert or update of target on pgdrain.runs
    for each row when (new.target ? 'move_to') execute function pgdrain.note_planned_moves();
create trigger note_moves after insert or update of target on pgdrain.run_schemas
    for each row when (new.target ? 'move_to') execute function pgdrain.note_planned_moves();

select pgdrain.note_moves(target)
from (select target from pgdrain.runs union select target from pgdrain.run_schemas) planned
where target ? 'move_to';

select pgdrain.note_copy(l.relid::oid, (coalesce(s.target, r.target) ->> 'oid')::oid, false)
from pgdrain.ranges g join pgdrain.leaves l on l.id = g.leaf_id join pgdrain.runs r on r.id = g.run_id
left join pgdrain.run_schemas s on (s.run_id, s.name) = (r.id, l.schema_name)
where g.outcome = 'detached' and coalesce(s.target, r.target) ? 'oid'
  and exists (select from pg_catalog.pg_class c
              where c.oid = l.relid::oid and pg_catalog.format('%s.%I', relnamespace::regnamespace, relname) = l.plan ->> 'label');

-- `restore --into` has named the original in a comment.
select pgdrain.note_copy(objoid, c.oid, ending <> '')
from pg_catalog.pg_description, pg_catalog.unnest('{"",_scrubbed,_unlinked}'::text[]) ending,
     pg_catalog.regexp_match(description, '^Made by pgdrain restore --into, from (".*)' || ending || '"$') named,
     pg_catalog.parse_ident(named[1] || '"') part, pg_catalog.pg_namespace n, pg_catalog.pg_class c
where classoid = 'pg_catalog.pg_class'::regclass and objsubid = 0
  and (n.nspname, c.relnamespace, c.relname) = (part[1], n.oid, part[2]);
