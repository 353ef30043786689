"""No trigger or rule changes a held row. The row whose delete would set that off is blocked."""

import pytest

from tests.families.support import exempt, ids, outcome
from tests.holds.support import HELPDESK, hold, trigger

FILES = """
    create table files (id int primary key, customer_id int references customers, n int default 0);
    insert into files values (1, 1), (3, 2);"""
DELETE = "delete from files where id = old.id"
# Deleting event 3 would reach file 3, which is customer 2's.
WAYS = {
    "a delete before": (trigger("t", DELETE, "before delete"), {}),
    "an update after": (trigger("t", "update files set n = 1 where id = old.id"), {}),
    "a deferred trigger": (
        trigger("t", DELETE)
        .replace("create trigger", "create constraint trigger")
        .replace("for each row", "initially deferred for each row"),
        {},
    ),
    "a rule": (f"create rule react as on delete to t do also {DELETE}", {}),
    "a truncation": (trigger("t", "if old.id = 3 then truncate files; end if"), {}),
    "a trigger on a cascaded table": (
        "create table marks (id int references t on delete cascade);"
        + "insert into marks values (1), (3);"
        + trigger("marks", DELETE),
        {},
    ),
    "a trigger on a listed child, under an archive": (
        "create table marks (id int references t); insert into marks values (1), (3);"
        + trigger("marks", DELETE),
        {"children": ["marks"], "archive": "archive"},
    ),
    "a trigger on an unlinked table": (
        "create table marks (id int references t); insert into marks values (1), (3);"
        + trigger("marks", DELETE, "after update"),
        {"unlink": ["marks.id"]},
    ),
    "a cascade that a trigger begins": (
        """create table folders (id int primary key); insert into folders values (1), (3);
        alter table files add foreign key (id) references folders on delete cascade;"""
        + trigger("t", "delete from folders where id = old.id"),
        {},
    ),
    "no counts from Postgres": (trigger("t", DELETE), {}),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_row_whose_delete_would_reach_a_held_one_is_blocked(project, way):
    if way == "no counts from Postgres":
        project.admin.execute(f"alter database {project.database} set track_counts = off")
    setup, keys = WAYS[way]
    hold(project, HELPDESK + FILES + setup, **keys)

    receipt = project.run(workers=1)

    assert (outcome(receipt), ids(project)) == (("complete", 1, 1), [2, 3])
    assert "exempt row of public.files" in receipt["blocked"][0]["reason"]
    assert project.rows("select * from files where id = 3") == [(3, 2, 0)]


def test_a_trigger_cannot_take_a_held_row_of_the_policys_own_table(project):
    hold(project, HELPDESK + trigger("t", "delete from t where id = 2 and old.id = 3"))

    assert (outcome(project.run(workers=1)), ids(project)) == (("complete", 1, 1), [2, 3])


def test_a_scrubs_trigger_is_watched_too(project):
    setup = f"{HELPDESK} {FILES} alter table t add ip text default 'a';"
    hold(project, setup + trigger("t", DELETE, "after update"), scrub=["ip"])

    receipt = project.run(workers=1)

    assert (receipt["rows_scrubbed"], receipt["rows_blocked"], ids(project, "files")) == (1, 1, [3])


def test_counters_and_audit_rows_beside_held_ones_block_nothing(project):
    project.sql(f"{HELPDESK} {FILES} alter table tickets add events int default 1")
    body = """update tickets set events = events - 1 where id = old.ticket_id;
              insert into files values (old.id + 10, 2)"""
    hold(project, trigger("t", body))
    exempt(project, "files", "n", 0)

    assert outcome(project.run(workers=1)) == ("complete", 2, 0)
    assert project.rows("select events from tickets order by id") == [(0,), (1,), (0,)]


def test_a_split_family_is_blocked_for_the_held_row_and_not_for_its_size(project):
    project.table(expired=1, live=0)
    project.sql(f"""
        create table kids (id int primary key, t int references t);
        insert into kids select n, 1 from generate_series(1, 150) n;
        create table totals (id int, n int); insert into totals values (1, 0);
        {trigger("kids", "update totals set n = n + 1")}""")
    project.policy(children=["kids"], split_families=True, batch_rows=100)
    exempt(project, "totals", "id", 1)

    (blocked,) = project.run(workers=1)["blocked"]

    assert "public.totals" in blocked["reason"]
    assert "batch_rows" not in blocked["reason"]


def test_a_grant_that_only_a_trigger_needs_is_traced_to_its_function(project):
    project.table(expired=1, live=0)
    project.admin.execute("create table totals (n int)")
    project.sql(trigger("t", "update totals set n = 1"))
    project.policy()

    error = project.run(workers=1)["last_error"]

    assert "The function react_t() needs that" in error
    assert error.endswith(
        "GRANT SELECT ON public.totals TO app; GRANT UPDATE (n) ON public.totals TO app;"
    )
