"""Takes away, in one test's database, what keeps two schedulers from the same slot."""

# FOR UPDATE locks nothing in a view of a function's rows.
_WITHOUT_LOCKS = """
    alter table pgdrain.{0} rename to real_{0};
    create function pgdrain.read_{0}() returns setof pgdrain.real_{0}
        language sql volatile as 'table pgdrain.real_{0}';
    create view pgdrain.{0} as select * from pgdrain.read_{0}()"""
_ADVANCE = """
    create rule advance as on update to pgdrain.cron_schedules do instead
    update pgdrain.real_cron_schedules set next_run_at = new.next_run_at where id = old.id"""
# ON CONFLICT needs the unique index to exist, so no two runs get the same key in it.
_WITHOUT_CONFLICTS = """
    create function pgdrain.set_apart() returns trigger language plpgsql
        as $$ begin new.schedule_id := new.schedule_id || ' ' || new.id; return new; end $$;
    create trigger set_apart before insert on pgdrain.runs
        for each row execute function pgdrain.set_apart()"""


def unprotect_slots(project):
    project.sql(_WITHOUT_LOCKS.format("definitions"))
    project.sql(_WITHOUT_LOCKS.format("cron_schedules"))
    project.sql(_ADVANCE)
    project.sql(_WITHOUT_CONFLICTS)
