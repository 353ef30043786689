-- name: survey
-- Every claim and tick reads `migrations` first, so once that is locked they wait with no lock in
-- hand. A batch begins with `ranges`. The application writes to cron_schedules, which stays open.
-- LOCK on a view would take in the catalogs that it reads, so an ALTER that changes nothing locks it.
select string_agg(format(case relkind when 'v' then 'alter view %%s reset (check_option);'
                                      else 'lock table %%s;' end, oid::regclass), ' '
                  order by relname <> 'migrations', relname <> 'ranges', relkind, relname) as locks,
       current_setting('statement_timeout') as statement_timeout,
       extract(epoch from current_setting('deadlock_timeout')::interval)::float as deadlock_seconds
from pg_class
where relnamespace = 'pgdrain'::regnamespace and relkind in ('r', 'v')
  and relname <> 'cron_schedules' and pg_has_role(relowner, 'usage')
