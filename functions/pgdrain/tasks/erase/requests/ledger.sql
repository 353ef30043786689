-- name: on_record
-- A dump makes its constraints after it has loaded every row. In any other backup, each row keeps
-- the transaction that wrote it.
select exists (select from pgdrain.erasure_requests r
               where r.key = e.key and subject = %(subject)s and r.requested_at >= e.requested_at
                 and state in ('erased', 'not_found')) as is_on_record,
       (select min(age(xmin)) filter (where age(xmin) >= 0) from (
            select xmin from pgdrain.subjects where applied_at < e.recorded_at
            union all
            (select xmin from pgdrain.runs where is_over and finished_at < e.recorded_at and state = 'complete'
               and not needs_person order by finished_at desc limit 1)
            union all
            select xmin from pg_constraint where conrelid = 'pgdrain.migrations'::regclass and contype = 'p'
              and (select min(applied_at) from pgdrain.migrations) < e.recorded_at) writes) as backup_age
from rows from (jsonb_to_recordset(%(entries)s) as (key text, requested_at timestamptz, recorded_at timestamptz))
     with ordinality as e (key, requested_at, recorded_at, n)
order by n

-- name: revived
select id from pgdrain.erasure_requests
where is_open and (key, subject, requested_at) = (%(entry.key)s, %(subject)s, %(entry.requested_at)s)

-- name: origin
select origin::text from pgdrain.settings
