-- name: take_turn
select where case when %(waits)s then pg_advisory_xact_lock(1885824114, 5)::text = ''
                  else pg_try_advisory_xact_lock(1885824114, 5) end

-- name: add
with asked as (
    select key, min(n) as n from unnest(%(keys)s::text[]) with ordinality as each (key, n) group by key
), again as (
    update pgdrain.erasure_requests r
    set retry_at = case when state = 'waiting' and reason is null then retry_at else pgdrain.now() end,
        state = case when due_at is null then 'new' else state end
    from asked where r.key = asked.key and subject = %(subject)s and is_open
    returning id, r.key
), added as (
    insert into pgdrain.erasure_requests (subject, key, requested_by)
    select %(subject)s, key, coalesce(%(by)s, session_user::text) from asked
    where key not in (select key from again) order by n
    returning id
)
select id from again union all select id from added

-- name: add_again
insert into pgdrain.erasure_requests (subject, key, requested_by, approved_by, is_replay)
select %(subject)s, key, coalesce(%(by)s, session_user::text), coalesce(%(by)s, session_user::text), true
from jsonb_to_recordset(%(entries)s) as each (key text)
returning id

-- name: approve
update pgdrain.erasure_requests set approved_by = %(by)s where id = any(%(ids)s::bigint[])

-- name: has_work
select distinct subject from pgdrain.erasure_requests r
where is_open and (state = 'new' or retry_at <= pgdrain.now()
                   or (state = 'exempt' and held_under <> (select pgdrain.holds_mark()))
                   or (state = 'erasing' and not exists (select from pgdrain.runs where id = r.run_id and not is_over)))

-- name: leave_ended_runs
update pgdrain.erasure_requests r
set state = 'blocked', retry_at = pgdrain.now() + interval '1 hour',
    reason = format('Run %%s ended before it was done. %%s', run_id, (select reason from pgdrain.runs where id = run_id))
where is_open and state = 'erasing' and subject = %(subject)s
  and not exists (select from pgdrain.runs where id = r.run_id and not is_over)

-- name: refuse_all
update pgdrain.erasure_requests set state = 'invalid', reason = %(reason)s, retry_at = null
where is_open and subject = %(subject)s

-- name: renew_unchecked
update pgdrain.erasure_requests set state = 'new'
where is_open and state = 'blocked' and subject = %(subject)s and due_at is null and retry_at <= pgdrain.now()

-- name: new
select *, age(xmin) from pgdrain.erasure_requests
where is_open and state = 'new' and subject = %(subject)s order by id limit %(most)s

-- name: admit
with given as (
    select * from jsonb_to_recordset(%(found)s)
        as given (id bigint, key text, was_there bool, row_created timestamptz, traits jsonb)
), found as (
    -- A request that has been admitted earlier comes first, whatever its id.
    select *, first_value(id) over (partition by key order by was_there is not null, id) as first
    from (table given
          union all
          select id, key, null, null, null from pgdrain.erasure_requests
          where is_open and subject = %(subject)s and due_at is not null and state <> 'new') asked
)
update pgdrain.erasure_requests r
set key = found.key, was_there = found.was_there, gone_at = null,
    row_created = case when first = r.id then found.row_created end,
    state = case when first = r.id then 'waiting' else 'repeated' end,
    reason = case when first <> r.id then format('Request %%s asks the same.', first) end,
    traits = case when first = r.id then found.traits end,
    ended_at = case when first <> r.id then pgdrain.now() end,
    retry_at = requested_at, due_at = requested_at + case when is_replay then '0' else %(grace)s::interval end
from found where r.id = found.id and state = 'new'

-- name: due
select id from pgdrain.erasure_requests
where is_open and subject = %(subject)s and state in ('waiting', 'exempt', 'held', 'blocked')
  and due_at is not null  and (retry_at <= pgdrain.now() or (state = 'exempt' and held_under <> (select pgdrain.holds_mark())))
order by id limit %(most)s for no key update

-- name: give_to
update pgdrain.erasure_requests
set state = case when due_at <= pgdrain.now() then 'erasing' else 'waiting' end,
    retry_at = case when due_at > pgdrain.now() then due_at end,
    run_id = %(run_id)s, reason = null, found_in = 0
where id = any(%(ids)s::bigint[])

-- name: of_run
select *, age(xmin) from pgdrain.erasure_requests
where state = %(state)s and run_id = %(run_id)s and (state = 'erasing' or due_at > pgdrain.now()) order by id

-- name: set_aside
-- The wait before the next try grows with the time that it has taken so far.
with moved as (
    update pgdrain.erasure_requests
    set state = %(state)s, reason = %(reason)s, held_under = (select pgdrain.holds_mark()),
        retry_at = pgdrain.now() + case %(state)s
            when 'exempt' then interval '1 day'
            when 'held' then null
            when 'invalid' then null
            else least(greatest(pgdrain.now() - due_at, '1 min'), '1 hour') end
    where id = any(%(ids)s::bigint[]) and state in ('new', 'erasing')
    returning id, begun_at
)
delete from pgdrain.erasure_parents where request_id in (select id from moved where begun_at is null and %(state)s = 'exempt')

-- name: note_found
update pgdrain.erasure_requests set found_in = %(round)s, reason = coalesce(%(reason)s, reason)
where id = any(%(ids)s::bigint[]) and state = 'erasing' and (found_in < %(round)s or %(reason)s::text is not null)

-- name: note_stuck
update pgdrain.erasure_requests
set stuck_in = case when %(location)s::text is null then '{}'
                    else array_remove(stuck_in, %(location)s::text) || %(location)s::text end,
    reason = %(reason)s
where id = any(%(ids)s::bigint[]) and state = 'erasing'

-- name: add_counts
with counted as (
    insert into pgdrain.erasure_counts as c
    select (n ->> 0)::bigint, n ->> 1, n ->> 2, (n ->> 3)::bool, (n ->> 4)::bigint
    from jsonb_array_elements(%(counts)s) n
    on conflict (request_id, table_label, effect, is_archived) do update set rows = c.rows + excluded.rows
)
update pgdrain.erasure_requests set begun_at = coalesce(begun_at, pgdrain.now()), found_in = %(round)s
where id = any(%(ids)s::bigint[]) and state = 'erasing'

-- name: note_gone
update pgdrain.erasure_requests set gone_at = case when %(is_gone)s then coalesce(gone_at, pgdrain.now()) end
where id = any(%(ids)s::bigint[])

-- name: note_cleared
update pgdrain.erasure_requests
set cleared_at = case when found_in < %(round)s then coalesce(cleared_at, pgdrain.now()) end
where is_open and state = 'erasing' and run_id = %(run_id)s

-- name: note_in_ledger
update pgdrain.erasure_requests set in_ledger = true where id = any(%(ids)s::bigint[])

-- name: finish
with ended as (
    update pgdrain.erasure_requests r
    set state = case when was_there or begun_at is not null then 'erased' else 'not_found' end,
        reason = case when not was_there and begun_at is null then coalesce(
            (select format('Request %%s erased it on %%s.', id, to_char(ended_at, 'YYYY-MM-DD'))
             from pgdrain.erasure_requests where (key, subject, state) = (r.key, r.subject, 'erased')
             order by id desc limit 1), 'No table and no archive has a row with this key.') end,
        ended_at = pgdrain.now(), traits = null, row_created = null
    where id = any(%(ids)s::bigint[]) and state = 'erasing'
    returning id
), of_dead_looks as (
    select request_id from pgdrain.erasure_parents
    where request_id < 0 and (noted_at < pgdrain.now() - interval '1 day' or (step, digest) in (
        select step, digest from pgdrain.erasure_parents where request_id in (table ended) and step = 'person'))
)
delete from pgdrain.erasure_parents where request_id = any(array(table ended union table of_dead_looks))

-- name: cancel
with forgotten as (
    delete from pgdrain.erasure_parents where request_id = %(id)s
      and (select begun_at is null or %(even_if_begun)s from pgdrain.erasure_requests where id = %(id)s for no key update)
)
update pgdrain.erasure_requests
set state = 'cancelled', reason = %(reason)s, ended_at = pgdrain.now(), traits = null, row_created = null
where id = %(id)s and is_open and (begun_at is null or %(even_if_begun)s)
returning *, 0 as age

-- name: open_counts
select name, (select count(*) from pgdrain.erasure_requests where is_open and subject = name) as n
from pgdrain.subjects order by name

-- name: follow_the_config
update pgdrain.erasure_requests
set state = case when due_at is null then 'new'
                 when state in ('invalid', 'erasing') then 'waiting' else state end,
    (due_at, retry_at) = (select at, at from (
        select case when begun_at is null and not is_replay and due_at is not null
                    then coalesce(requested_at + %(grace)s::interval, due_at) else due_at end) due (at))
where is_open and subject = coalesce(%(subject)s, subject) and (state <> 'erasing' or %(subject)s::text is not null)

-- name: listing
select r.*, is_overdue,
       (select coalesce(json_object_agg(table_label, fates order by table_label), '{}') from (
            select table_label, json_object_agg(
                       effect || case when is_archived then '_in_archives' else '' end, rows
                       order by is_archived, effect) as fates
            from pgdrain.erasure_counts where request_id = r.id group by 1) each_table) as tables
from pgdrain.erasure_requests r, pgdrain.is_overdue(r) is_overdue
where (%(ids)s::bigint[] is null or id = any(%(ids)s::bigint[]))
  and coalesce(coalesce(ended_at, 'infinity') >= %(since)s, true)
  and (not %(in_trouble)s or (is_open and (is_overdue or state in ('exempt', 'held', 'blocked', 'invalid'))))
order by id limit %(most)s

-- name: open_ids
select id from pgdrain.erasure_requests
where is_open and subject = %(subject)s and key = any(%(keys)s::text[]) order by id

-- name: trouble
select count(*) filter (where pgdrain.is_overdue(r)) as overdue,
       count(*) filter (where state in ('held', 'blocked', 'invalid')) as stuck
from pgdrain.erasure_requests r where is_open

-- name: in_the_way
select id from pgdrain.erasure_requests
where is_open and (state = 'erasing' or (begun_at is not null and stuck_in && %(locations)s::text[]))
order by id limit 1
