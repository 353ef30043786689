import re
import subprocess

import psycopg
import pytest
from psycopg import sql

from pgdrain import config
from pgdrain.store import Database
from tests.support.project import Project

pytestmark = pytest.mark.slow

ODD_NAMES = [
    "Events",
    "events",
    "select",
    "123",
    "日本語🙂",
    "a.b",
    ' it\'s "100%s" {x} \\ ',
    'x"\n[jobs.evil]\nsql = "1"\n#',
    "x; drop table kept; --\r\n\\q",
    "\x1b[2J\x7f\u202e\u2028\U000e0001\t",
    "n" * 63,
    "n" * 62 + "m",
]


@pytest.fixture
def grant(project, say):
    """Feeds what `init` prints to psql, enables its policies, and returns the new role's DSN."""
    made = []

    def run(role):
        made.append(role)
        psql = [project.postgres.program("psql"), "-X", "-v", "ON_ERROR_STOP=1"]
        script = say("init", "--role", role).encode()
        project.admin.execute(f"revoke all on database {project.database} from public")
        subprocess.run([*psql, project.postgres.dsn(project.database)], input=script, check=True)
        path = project.folder / "pgdrain.toml"
        text, count = re.subn(r"(?m)^(enabled +=) false$", r"\1 true", path.read_text("utf-8"))
        assert count
        path.write_text(text, "utf-8")
        return project.postgres.dsn(project.database, role)

    yield run
    for role in made:
        drop = sql.SQL("drop owned by {0} cascade; drop role {0}").format(sql.Identifier(role))
        project.admin.execute(drop)


def drain(project, dsn, name):
    with Project(project.postgres, project.database, project.folder) as theirs:
        theirs.db = Database(dsn)
        return theirs.run(name)


def test_plain_and_partitioned_tables_drain_under_exactly_the_printed_grants(project, say, grant):
    project.sql("""
        create schema shop; create schema parts;
        create table shop.sessions (id int primary key, expires_at timestamptz);
        create table shop.events (id int, created_at timestamptz) partition by range (created_at);
        create table parts.early partition of shop.events
            for values from (minvalue) to ('2020-01-01');
        create table parts.rest partition of shop.events default;
        create table shop.prices (cents int);
        insert into shop.sessions
        select n, case when n <= 600 then '2019-12-01Z'::timestamptz + n * interval '2 h'
                       else now() + interval '1 day' end from generate_series(1, 1000) n;
        insert into shop.events select * from shop.sessions""")
    dsn = grant("pgdrain")
    assert sorted(say("apply", "--json", dsn=dsn)["added"]) == ["expired_sessions", "old_events"]
    assert say("apply", "--json", dsn=dsn)["changed"] == []
    for name, table in (("expired_sessions", "sessions"), ("old_events", "events")):
        receipt = drain(project, dsn, name)
        assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 600)
        assert project.rows(f"select min(id), count(*) from shop.{table}") == [(601, 400)]
    assert project.value("select pg_has_role('pgdrain', 'pg_monitor', 'usage')")
    with psycopg.connect(dsn, autocommit=True) as role:
        for more in (
            "table shop.prices",
            "update shop.sessions set id = 1",
            "truncate shop.events",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                role.execute(more)


def test_a_hold_far_above_a_policy_needs_no_further_grant(project, say, grant):
    project.sql("""
        create schema billing;
        create table billing.plans (id int primary key);
        create table shops (id int primary key, plan_id int references billing.plans);
        create table sessions (id int primary key, shop_id int references shops,
                               expires_at timestamptz);
        insert into billing.plans values (1), (2); insert into shops values (1, 1), (2, 2);
        insert into sessions
        select n, n % 2 + 1, case when n <= 600 then '2020-01-01Z' else now() + interval '1 day' end
        from generate_series(1, 1000) n""")
    dsn = grant("pgdrain")
    say("apply", dsn=dsn)

    say("exempt", "add", "billing.plans", "id", "1", "--reason", "A case", dsn=dsn)

    receipt = drain(project, dsn, "expired_sessions")
    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 300)


def test_any_name_stays_text_in_the_config_its_comments_and_the_grants(project, say, grant):
    script = """set role app; create schema {0};
        create table {0}.{0} (id int primary key, "Purge At" date);
        insert into {0}.{0} values (1, '2020-01-01'), (2, '2999-01-01');
        create table {0}.child (id int references {0}.{0} on delete cascade); reset role"""
    for name in ODD_NAMES:
        project.admin.execute(sql.SQL(script).format(sql.Identifier(name)))
    dsn = grant('odd "role"\n; --')
    loaded = config.load(project.folder / "pgdrain.toml")
    assert (len(loaded.policies), loaded.jobs) == (len(ODD_NAMES), {})
    assert (project.folder / "pgdrain.toml").read_text("utf-8").replace("\n", "").isprintable()
    say("apply", dsn=dsn)
    for name in loaded.policies:
        assert drain(project, dsn, name)["rows_deleted"] == 1


HELPDESK = """
create table users (id int primary key, email text, deleted_at timestamptz);
create table user_versions (id serial, user_id int, old_row jsonb);
create table audit_log (actor_id int, action text, at timestamptz);
create table sessions (user_id int not null references users, expires_at timestamptz);
create table tickets (id int primary key, title text, comments_count int);
create table comments (id int primary key, ticket_id int references tickets, author_ip inet,
                       author_id int references users, deleted_at timestamptz);
alter table sessions enable row level security;
insert into users values (1, 'a'), (2, 'b');
insert into tickets values (1, 'a', 2);
insert into comments values (1, 1, null, 1, '2001-01-01'), (2, 1, null, 1, null);
create function count_down() returns trigger language plpgsql as $$ begin
    update tickets set comments_count = comments_count - 1 where id = old.ticket_id;
    return null; end $$;
create trigger count_down after delete on comments for each row execute function count_down();
create function keep() returns trigger language plpgsql as $$ begin
    insert into user_versions (user_id, old_row) values (old.id, to_jsonb(old));
    return null; end $$;
create trigger keep after delete on users for each row execute function keep()"""


def test_triggers_and_the_suggested_subject_work_under_exactly_those_grants(project, say, grant):
    project.sql(HELPDESK)

    dsn = grant("pgdrain")

    say("apply", dsn=dsn)
    assert drain(project, dsn, "deleted_comments")["rows_deleted"] == 1
    assert "erased" in say("erase", "user", "1", "--yes", dsn=dsn)
    assert project.rows("select comments_count from tickets") == [(1,)]
    assert project.rows("select id from users union all select id from user_versions") == [(2,)]
    assert not project.value("select has_column_privilege('pgdrain', 'tickets', 'title', 'update')")
    text = (project.folder / "pgdrain.toml").read_text()
    assert "public.comments.author_ip" in text
    assert "public.audit_log.actor_id" in text


def test_the_suggested_subject_can_be_planned_but_erases_no_one_until_enabled(project, say):
    project.sql(HELPDESK)
    say("init")

    assert "Subject user (disabled)" in say("plan")
    assert "user" not in say("apply", "--json")["added"]
    assert "This is what is applied" in say("plan")
    assert "or enable it" in project.pgdrain("erase", "user", "1", "--yes").stderr


def test_role_that_exists_is_not_created_and_anothers_control_schema_is_named(project, say):
    project.apply()
    (project.folder / "pgdrain.toml").unlink()
    result = say("init", "--role", "other", "--json")
    assert [statement.split()[0] for statement in result["grants"]] == ["GRANT", "GRANT"]
    assert "belongs to app" in result["notes"][-1]
