"""Tables of applications that `init` knows nothing of."""

import re

import pytest

from pgdrain import config
from pgdrain_cli.suggestions import tables

pytestmark = pytest.mark.slow

# 2,000 rows over the last 1,000 days, the oldest first.
SERIES = """create view series as
    select n, now() - (2000.5 - n) * interval '12 hours' as at from generate_series(1, 2000) n;"""
OLD, SOON = "'2001-01-01Z'::timestamptz", "now() + interval '1 day'"


def ids(project, *tables):
    return [[row[0] for row in project.rows(f"select id from {t} order by 1")] for t in tables]


def test_many_rows_in_order_raise_only_a_question_whose_policy_works(project, init, say):
    project.sql(f"""{SERIES}
        create table zugriffe (id int primary key, geburtstag date, wann timestamp);
        insert into zugriffe select n, '1970-01-01'::date + n, at from series;
        create table wire (id int primary key, stamped bigint);
        insert into wire select n, extract(epoch from at) * 1000 from series;
        create table sticker_links as select 'Ticket' as target_type, at as created_at from series;
        create table app_log as select n, to_json(at) #>> '{{}}' as ts from series""")

    policies, questions, _ = init()

    assert {table: one["expression"] for table, one in policies.items()} == {
        "app_log": "ts::timestamptz"
    }
    assert sorted(questions) == ["sticker_links", "wire", "zugriffe"]
    path = project.folder / "pgdrain.toml"
    text = path.read_text().partition("# Only `cdk")[0]
    path.write_text(re.sub(r"(?m)^# (?=\[|\w+ += )", "", text))
    loaded = config.load(path).policies
    assert (loaded["old_zugriffe"].column, loaded["old_wire"].column_unit) == ("wann", "ms")
    say("plan")


def test_things_that_last_are_passed_over_with_the_reason(project, init):
    project.sql(f"""{SERIES}
        create table customers as select n as id, at as created_at from series;
        create table uploads as table customers;
        create table kunden as select n as id, n || '@x' as email, at as created_at from series;
        create table steps_done as select n as version, at as applied_at from series;
        create table monitor_schema as select 5 as version, 1.7e12::bigint as timestamp;
        create table agenda as select n, at + interval '1 year' as slot from series;
        create table meters (id int primary key, created_at timestamptz);
        create table pairs (a int references meters, b_id int, at date, primary key (a, b_id));
        insert into meters select n, at from series;
        insert into pairs select n, 1, at from series;
        create table tints (id int primary key, rgb int, created_at timestamptz);
        insert into tints select n, n, at from series limit 20;
        create table tasks as select 3 as status, {OLD} as created_at""")

    policies, questions, passed_over = init()

    assert policies == questions == {}
    for table, says in {
        "customers": "By its name",
        "uploads": "By its name",
        "kunden": "its own email",
        "steps_done": "schema's versions",
        "monitor_schema": "schema's versions",
        "agenda": "No column tells",
        "meters": "public.pairs refers to them",
        "pairs": "extend or link",
        "tints": "Nothing in its names or its rows",
        "tasks": "unfinished work",
    }.items():
        assert says in passed_over[table]


DOUBTFUL = {
    "events (id int primary key, at timestamptz)": "only a log",
    "domain_events (stream_id int, payload json, event_type text, at timestamptz)": "stream_id",
    "api_events (title text, at timestamptz)": "its own title",
    "work_logs (id int primary key, duration int, at timestamptz)": "only a log",
    "access_requests (id int primary key, at timestamptz)": "only a log",
    "chat_messages (ip inet, payload json, at timestamptz)": "only a log",
    "consent_log (ip inet, at timestamptz)": "as a proof",
    "document_audit_log (ip inet, at timestamptz)": "something that lasts",
    "system_calls (id int, at timestamptz)": "notes.system_call_id",
    "orders (placed_at timestamptz, expires_at timestamptz)": "the law",
    "trials (expires_at timestamptz)": "only end something",
    "login_tokens (created_at timestamptz, rotated_at timestamptz)": "accept an old one",
    "oauth_tokens (expires_at timestamptz, refresh_token text)": "also has refresh_token",
    "app_tokens (expires_at timestamptz, refresh_expires_in int)": "refresh_expires_in",
    "grant_tokens (expires_at timestamptz, refresh_expires_at date)": "stored in another way",
    "api_tokens (name text, expires_at timestamptz)": "by their name",
    "media_cache (expires_at timestamptz, s3_key text)": "would stay behind",
    "tasks (created_at timestamptz, completed_at timestamptz)": "finished rows",
    "time_logs (id int primary key, message text, at timestamptz)": "only a log",
    "logs (id int primary key, habit_id int, at timestamptz)": "only a log",
    "passport_access_tokens (id text, expires_at timestamptz)": "access_token_id",
    "posts (id int, original_id int, deleted_at timestamptz)": "refer to each other",
    "replies (id int primary key, answers int references replies, deleted_at date)": "lose their",
    "cron_tasks (interval_seconds int, finished_at timestamptz)": "interval_seconds",
    "post_versions (old_row jsonb, changed_at timestamptz)": "keeps copies",
    "audit.sessions (expires_at timestamptz)": "may hold copies",
    "acme_cache (data bytea, updated_at timestamptz)": "accept an old one",
    "email_verifications (name text, expires_at timestamptz)": "by their name",
    "storage_object (deleted_at timestamptz)": "stand for files",
    "sync_jobs (attempts int, is_recurring bool, finished_at timestamptz)": "is_recurring",
    "documents (legal_hold bool, deleted_at timestamptz)": "legal_hold",
    "users (deleted_at timestamptz)": "deleted person",
    "invoices (deleted_at timestamptz)": "as a proof",
}


def test_each_doubt_gets_its_question_and_no_policy(project, init, monkeypatch):
    monkeypatch.setattr(tables, "MOST_DOUBTFUL", len(DOUBTFUL))
    project.sql("create schema audit; create table refresh_tokens (access_token_id text)")
    project.sql("".join(f"create table {table};" for table in DOUBTFUL))
    project.sql("create table notes (system_call_id int)")

    policies, questions, _ = init()

    assert policies == {}
    for table, says in DOUBTFUL.items():
        assert says in questions[table.split()[0]], table


@pytest.mark.parametrize(
    ("body", "says"),
    [("raise exception ''No.''", "forbid deletes"), ("delete from keys", "rows of public.keys")],
)
def test_a_trigger_that_refuses_or_deletes_more_casts_doubt(project, init, body, says):
    project.sql(f"""create table sessions (expires_at timestamptz); create table keys (id int);
        create function f() returns trigger language plpgsql as 'begin {body}; return old; end';
        create trigger guard before delete on sessions for each row execute function f()""")

    assert says in init()[1]["sessions"]


def test_a_row_that_is_used_after_its_expiry_casts_doubt_on_it(project, init):
    project.sql(f"create table sessions as select {OLD} as expires_at, now() as last_used_at")

    assert "are used after" in init()[1]["sessions"]


def test_the_order_is_by_space_freed_and_counts_children(project, init):
    project.sql(f"""{SERIES}
        create table fresh_log as select now() as at, repeat('x', 900) as note from series;
        create table stale_log as select at, repeat('x', 100) as note from series;
        create table http_requests (id int primary key, at timestamptz);
        create table bodies (id int primary key references http_requests, note text);
        insert into http_requests select n, at from series;
        insert into bodies select n, repeat('x', 500) from series; analyze bodies""")

    policies, _, _ = init()

    assert list(policies) == ["http_requests", "stale_log", "fresh_log"]
    stale = policies["stale_log"]
    old = project.value("select count(*) from stale_log where at < now() - interval '13 months'")
    assert stale["freed_bytes"] == pytest.approx(stale["bytes"] * old / 2000, rel=0.1)
    assert policies["fresh_log"]["freed_bytes"] == 0


def test_a_second_expiry_an_end_and_a_last_use_each_keep_their_row(project, init, drain_all):
    project.sql(f"""
        create table oauth_tokens (id int, expires_at timestamptz, refresh_expires_at timestamptz);
        insert into oauth_tokens values (1, {OLD}, {OLD}), (2, {OLD}, {SOON}), (3, {OLD}, null),
            (4, null, {OLD});
        create table outage_log (id int, outage_start timestamptz, outage_end timestamptz);
        insert into outage_log values (1, {OLD}, {OLD}), (2, {OLD}, {SOON}), (3, {OLD}, null);
        create table sessions (id int, created_at timestamptz, last_seen_at timestamptz);
        insert into sessions values (1, {OLD}, null), (2, {OLD}, now());
        create table error_log (id int, created_at timestamptz, last_occurrence timestamptz);
        insert into error_log values (1, {OLD}, {OLD}), (2, {OLD}, now())""")
    init()

    drain_all()

    left = ids(project, "oauth_tokens", "outage_log", "sessions", "error_log")
    assert left == [[2, 3, 4], [2, 3], [2], [2]]


def test_a_row_stays_while_a_child_has_not_expired_or_another_needs_it(project, init, drain_all):
    project.sql(f"""
        create table sessions (id int primary key, expires_at timestamptz);
        create table refresh_tokens (id int references sessions on delete cascade, expires_at date);
        create table session_values (id int not null references sessions, value text);
        create table audit_log (id int not null references sessions, at timestamptz);
        create table orders (id int references sessions on delete cascade);
        insert into sessions select generate_series(1, 6), {OLD};
        insert into refresh_tokens values (1, {OLD}), (2, '2999-01-01'), (3, null);
        insert into session_values values (1), (2);
        insert into audit_log values (4, now());
        insert into orders values (5)""")
    init()

    drain_all()

    left = ids(project, "sessions", "refresh_tokens", "session_values", "audit_log", "orders")
    assert left == [[2, 3, 4, 5], [2, 3], [2], [4], [5]]


def test_a_soft_deleted_row_goes_with_its_parts_unless_it_is_still_used(project, init, drain_all):
    project.sql(f"""
        create table products (id int primary key, deleted_at timestamptz);
        create table product_tags (id int not null references products);
        create table cart_items (id int, product_id int not null references products);
        create table order_lines (id int references products on delete cascade);
        create table line_items (id int references products on delete cascade, order_id int);
        create table product_leases (id int not null references products, ends_at date);
        insert into products values (1, {OLD}), (2, {OLD}), (3, {OLD}), (4, now()), (5, null),
            (6, {OLD}), (7, {OLD});
        insert into line_items values (6); insert into product_leases values (7);
        insert into product_tags values (1), (5);
        insert into cart_items values (1, 2);
        insert into order_lines values (3);
        create table projects (id int primary key, deleted_at timestamptz);
        create table tickets (id int primary key, project_id int not null references projects);
        insert into projects values (1, {OLD}), (2, null);
        insert into tickets values (1, 1), (2, 2);
        create table posts (id int, "DeleteAt" bigint not null);
        insert into posts values (1, 0), (2, 1e12), (3, extract(epoch from now()) * 1000 - 9e4);
        create table notes (id int, is_deleted bool, deleted_at timestamptz);
        insert into notes values (1, true, {OLD}), (2, false, {OLD});
        create table deleted_names (id int, deleted_at timestamptz not null);
        insert into deleted_names values (1, {OLD})""")
    init()

    drain_all()

    left = ids(project, "products", "product_tags", "tickets", "posts", "notes", "deleted_names")
    assert left == [[2, 3, 4, 5, 6, 7], [5], [2], [1, 3], [2], [1]]


def test_unfinished_work_stays(project, init, drain_all):
    project.sql(f"""
        create table mail_jobs (id int, state text, attempts int, created_at date, ended_at date);
        insert into mail_jobs values (1, 'done', 1, {OLD}, {OLD}), (2, 'failed', 1, {OLD}, null),
            (3, 'pending', 1, {OLD}, null), (4, 'done', 1, {OLD}, now()),
            (5, 'odd', 1, {OLD}, null);
        create table jobs (id int, state text, args json, inserted_at date, discarded_at date,
                           next_retry_at date);
        insert into jobs values (1, 'failed', null, {OLD}, null, null),
            (2, 'failed', null, {OLD}, null, {SOON}), (3, 'discarded', null, {OLD}, now(), null);
        create table outbox (id int, created_at date, published_at date);
        insert into outbox values (1, {OLD}, {OLD}), (2, {OLD}, null);
        create table inbox as select n as id, n = 1 as is_processed, '' as payload, {OLD} as ts
            from generate_series(1, 2) n;
        create table webhook_deliveries (id int primary key, status int, created_at timestamptz);
        insert into webhook_deliveries values (1, 200, {OLD}), (2, null, {OLD}), (3, 500, {OLD})""")
    init()

    drain_all()

    left = ids(project, "mail_jobs", "jobs", "outbox", "inbox", "webhook_deliveries")
    assert left == [[3, 4, 5], [2, 3], [2], [2], [2]]
