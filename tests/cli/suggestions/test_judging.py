"""Tables of applications that `init` knows nothing of."""

import pytest

pytestmark = pytest.mark.slow

# 2,000 rows over the last 1,000 days, the oldest first.
SERIES = """create view series as
    select n, now() - (2000.5 - n) * interval '12 hours' as at from generate_series(1, 2000) n;"""


def ids(project, table):
    return [row[0] for row in project.rows(f"select id from {table} order by 1")]


def test_logs_with_odd_names_are_found_by_their_rows(project, init):
    project.sql(f"""{SERIES}
        create table zugriffe (id int primary key, geburtstag date, wann timestamp);
        insert into zugriffe select n, '1970-01-01'::date + n, at from series;
        create table wire (id int primary key, amount bigint, stamped bigint);
        insert into wire select n, n * 100, extract(epoch from at) * 1000 from series;
        create table app_log as select n, to_json(at) #>> '{{}}' as ts from series;
        create table agenda (id int primary key, slot timestamptz);
        insert into agenda select n, at + interval '1 year' from series""")
    policies, passed_over = init()
    assert policies["zugriffe"]["column"] == "wann"
    assert "in the order of their times" in policies["zugriffe"]["why"]
    assert (policies["wire"]["column"], policies["wire"]["column_unit"]) == ("stamped", "ms")
    assert policies["app_log"]["expression"] == "ts::timestamptz"
    assert passed_over == {"agenda": "No column tells how old a row is."}


def test_things_that_last_are_passed_over_with_the_reason(project, init):
    project.sql(f"""{SERIES}
        create table customers as select n as id, at as created_at from series;
        create table kunden as select n as id, n || '@x' as email, at as created_at from series;
        create table boards as select n as id, at as created_at, now() as updated_at from series;
        create table events as select 'Party ' || n as title, at as created_at from series;
        create table steps_done as select n as version, at as applied_at from series;
        create table hues (id int primary key, rgb int, created_at timestamptz);
        insert into hues select n, n, at from series limit 20;
        create table meters (id int primary key, created_at timestamptz);
        create table meter_readings (meter int references meters, at timestamptz);
        create table pairs (a int references meters, b int references hues, created_at timestamptz,
                            primary key (a, b));
        insert into meters select n, at from series;
        insert into pairs select n, 1, at from series;
        create table tints (id int primary key, rgb int, created_at timestamptz);
        insert into tints table hues""")
    policies, passed_over = init()
    assert list(policies) == ["meter_readings"]
    for table, says in {
        "customers": "By its name",
        "kunden": "its own email",
        "boards": "are edited",
        "events": "its own title",
        "steps_done": "schema's versions",
        "meters": "public.meter_readings refer to it",
        "pairs": "extend or link",
        "tints": "Nothing in its names or its rows",
    }.items():
        assert says in passed_over[table]
    text = (project.folder / "pgdrain.toml").read_text().replace("\n# ", " ")
    assert all(why in text for why in [*passed_over.values(), policies["meter_readings"]["why"]])


def test_the_order_is_by_space_freed_and_counts_children(project, init):
    project.sql(f"""{SERIES}
        create table fresh_log as select now() as at, repeat('x', 900) as note from series;
        create table stale_log as select at, repeat('x', 100) as note from series;
        create table requests (id int primary key, at timestamptz);
        create table bodies (id int primary key references requests, note text);
        insert into requests select n, at from series;
        insert into bodies select n, repeat('x', 500) from series; analyze bodies""")
    policies, _ = init()
    assert list(policies) == ["requests", "stale_log", "fresh_log"]
    stale = policies["stale_log"]
    old = project.value("select count(*) from stale_log where at < now() - interval '13 months'")
    assert stale["freed_bytes"] == pytest.approx(stale["bytes"] * old / 2000, rel=0.1)
    assert policies["fresh_log"]["freed_bytes"] == 0


def test_a_table_that_may_be_more_than_a_log_comes_with_a_caution(project, init):
    project.sql("""
        create table events (id int primary key, created_at timestamptz);
        create table tickets (event int not null references events, price numeric);
        create table consent_log (created_at timestamptz);
        create table chat_messages (created_at timestamptz);
        create table access_log (created_at timestamptz)""")
    policies, _ = init()
    assert "people wrote" in policies["chat_messages"]["caution"]
    assert "Other rows refer" in policies["events"]["caution"]
    assert "as proof" in policies["consent_log"]["caution"]
    assert policies["access_log"]["caution"] is None


def test_a_family_drains_as_written_and_what_stands_alone_stays(project, init, drain_all):
    project.sql("""
        create table customers (id int primary key, last_order_id int, created_at timestamptz);
        create table orders (id int primary key, customer int references customers,
                             placed_at timestamptz, session int);
        create table order_items (id int primary key, parent int not null references orders,
                                  created_at timestamptz);
        create table discounts (id int references order_items on delete cascade);
        create table sessions (id int primary key, expires_at timestamptz);
        insert into customers values (1, 1, '2001-01-01');
        insert into sessions values (1, '2001-01-01');
        insert into orders values (1, 1, '2001-01-01', null), (2, 1, now(), 1);
        insert into order_items values (1, 1, '2001-01-01'), (2, 2, '2001-01-01');
        insert into discounts values (1), (2);
        alter table customers add foreign key (last_order_id) references orders;
        alter table orders add foreign key (session) references sessions""")
    policies, _ = init()
    assert sorted(policies) == ["orders", "sessions"]
    assert "law" in policies["orders"]["caution"]
    drain_all()
    left = [
        ids(project, t) for t in ("customers", "orders", "order_items", "discounts", "sessions")
    ]
    assert left == [[1], [2], [2], [2], []]


@pytest.mark.parametrize(
    "key", ["not null references imports", "references imports on delete cascade"]
)
def test_no_policy_would_take_customers_with_it(project, init, key):
    project.sql(f"""
        create table imports (id int primary key, finished_at timestamptz);
        create table customers (import int {key});
        insert into imports values (1, '2001-01-01')""")
    policies, passed_over = init()
    assert policies == {}
    assert "public.customers, which should stay" in passed_over["imports"]


def test_an_audit_log_does_not_go_with_an_expired_session(project, init):
    project.sql("""
        create table sessions (id int primary key, expires_at timestamptz);
        create table audit_log (session int not null references sessions, at timestamptz);
        insert into sessions values (1, '2001-01-01')""")
    policies, passed_over = init()
    assert list(policies) == ["audit_log"]
    assert "public.audit_log, which should stay" in passed_over["sessions"]


def test_unfinished_work_and_rows_in_use_stay(project, init, drain_all):
    project.sql("""
        create table mail_jobs (id int, state text, created_at date, finished_at date);
        insert into mail_jobs values (1, 'done', '2001-01-01', '2001-01-01'),
            (2, 'failed', '2001-01-01', null), (3, 'pending', '2001-01-01', null),
            (4, 'done', '2001-01-01', now()), (5, 'odd', '2001-01-01', null);
        create table outbox (id int, created_at date, published_at date);
        insert into outbox values (1, '2001-01-01', '2001-01-01'), (2, '2001-01-01', null);
        create table sessions (id int, created_at date, last_seen_at date);
        insert into sessions values (1, '2001-01-01', null), (2, '2001-01-01', now());
        create table inbox as select n as id, n = 1 as is_processed, '2001-01-01'::date as ts
            from generate_series(1, 2) n;
        create table delayed_jobs as select '2001-01-01'::date as created_at;
        create table tasks as select 3 as status, '2001-01-01'::date as created_at""")
    _, passed_over = init()
    assert "which rows are finished" in passed_over["tasks"]
    assert "looks like a queue" in passed_over["delayed_jobs"]
    drain_all()
    assert ids(project, "mail_jobs") == [3, 4, 5]
    assert [ids(project, table) for table in ("outbox", "inbox", "sessions")] == [[2], [2], [2]]
