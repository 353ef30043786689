"""The short version of `make chaos`, and proof that its judge can say no."""

from collections import Counter

import pytest

from tests.chaos import families, groups, scrubs, undo, witness
from tests.chaos.faults import FAULTS
from tests.chaos.harness import PACES, WALKS, Round, rounds

pytestmark = pytest.mark.timeout(600)


def test_every_walk_ends_exact_under_every_kind_of_fault(project, sqs):
    plan = {"seed": 7, "faults": len(FAULTS), "per_round": 4, "rows": 24_000}
    ended = list(rounds(project, sqs, **plan, with_archive=[None], policies=[None]))

    assert [one.violations() for one in ended] == [[]] * len(ended)
    assert all(one.counted["rows gone"] and one.counted["checkpoints"] for one in ended)
    assert {one.walk for one in ended} == set(WALKS)
    assert {one.pace for one in ended} == set(PACES)
    assert {kind for one in ended for kind in one.faults} == set(FAULTS)
    assert any(one.receipt["rows_unlinked"] for one in ended)
    assert any(one.counted["looks at the families"] > 1 for one in ended)


@pytest.mark.parametrize(
    ("sabotage", "fault", "violation"),
    [
        ("no-fencing", "SIGSTOP past the lease, between batches", "commits without the lease"),
        ("split-checkpoint", "SIGKILL before the commit", "wrong count"),
    ],
)
def test_sabotage_is_caught(project, sqs, sabotage, fault, violation):
    plan = {"seed": 7, "faults": 6, "per_round": 1, "rows": 6000, "kinds": [fault]}
    plan |= {"paces": ["fast"], "step_by_step": [sabotage == "split-checkpoint"]}
    plan |= {"with_families": [False], "with_archive": [None], "policies": [None]}
    ended = rounds(project, sqs, **plan, sabotage=sabotage)
    try:
        found = next(filter(None, (one.violations() for one in ended)), [])
    finally:
        ended.close()

    assert [text.partition(":")[0] for text in found] == [violation]


def test_families_are_archived_once_and_restored_despite_lost_uploads(project, sqs):
    kinds = [
        "PUT stored and never answered",
        "SIGKILL after a PUT is stored",
        "GET cut in its body",
    ]
    plan = {"seed": 7, "faults": 2, "per_round": 2, "rows": 6000, "kinds": kinds}
    ended = list(rounds(project, sqs, **plan, with_families=[True], with_archive=["restore"]))

    assert [one.violations() for one in ended] == [[]] * len(ended)
    assert all(one.counted["rows restored"] == one.counted["rows archived"] > 0 for one in ended)
    assert any(one.counted["files sent again"] for one in ended)


def test_partitions_are_archived_restored_and_expired_despite_kills(project, sqs):
    kinds = ["SIGKILL after a PUT is stored", "SIGKILL after a file is removed"]
    project.apply()
    witness.open_ledger(project)

    ended = undo.one_round(project, sqs, seed=7, rows=4000, most=1, kinds=kinds)

    assert ended.violations() == []
    assert ended.counted["rows restored"] == ended.counted["rows archived"] == 3000
    assert [kind for stage in ended.faults.values() for kind in stage] == kinds


def test_a_spool_that_is_forgotten_before_the_upload_is_caught(project, sqs):
    plan = {"seed": 7, "faults": 1, "per_round": 1, "rows": 2000, "with_archive": ["archive"]}
    plan |= {"kinds": ["SIGKILL before a PUT is stored"], "sabotage": "forget-spool"}
    *_, ended = rounds(project, sqs, **plan)

    found = [text.partition(":")[0] for text in ended.violations()]
    assert found == ["deleted rows not in the archive"]


def test_the_watch_remembers_a_family_that_was_torn_for_a_moment(project):
    project.apply()
    witness.make_table(project, 1000, seed=7)
    with families.made(project):
        watch = families.Watch(project, run_id=0)
        assert not any(map(watch.count().get, families.MUST_BE_ZERO))

        project.sql("""
            create table taken as select * from notes
            where id = (select min(id::int) from holds where kind = 'notes');
            delete from notes where id in (select id from taken)""")
        watch.look()
        project.sql("insert into notes table taken")

        assert list(map(watch.count().get, families.MUST_BE_ZERO)) == [1, 1, 1]


def test_keep_last_and_scrub_end_exact_despite_kills_and_a_crash(project, sqs):
    kinds = ["SIGKILL before the commit", "SIGKILL after the commit"]
    kinds += ["Postgres crashed and recovered"]
    plan = {"seed": 7, "faults": 6, "per_round": 3, "rows": 12_000, "kinds": kinds}
    plan |= {"walks": ["expiry", "pages"], "paces": ["fast"], "policies": ["keep_last", "scrub"]}
    ended = list(rounds(project, sqs, **plan, with_families=[False], with_archive=[None]))

    assert [one.violations() for one in ended] == [[]] * len(ended)
    kept, scrubbed, *_ = ended
    assert kept.walk == "groups"
    assert kept.faults and kept.counted["rows gone"] and kept.counted["rows inserted"]
    assert kept.counted["looks at the groups"] > 1
    assert scrubbed.faults and scrubbed.counted["rows scrubbed"]


def test_the_watch_remembers_a_group_that_was_too_small_for_a_moment(project):
    project.apply()
    witness.make_table(project, 1000, seed=7)
    groups.make(project, 1000, with_nulls=True)
    watch = groups.Watch(project, run_id=0)
    assert not any(map(watch.count().get, groups.MUST_BE_ZERO))

    project.sql("""
        create table taken as select t.* from t join before using (id)
        where t.grp is null and expired
        union all (select t.* from t join before using (id)
                   where t.grp is null and is_spared limit 1);
        delete from t where id in (select id from taken)""")
    watch.look()
    project.sql("insert into t table taken")

    assert list(map(watch.count().get, groups.MUST_BE_ZERO)) == [1, 1]


def test_inserts_excuse_only_the_rows_that_they_push_out_of_the_newest(project):
    project.apply()
    witness.open_ledger(project)
    witness.make_table(project, 1000, seed=7)
    groups.make(project, 1000, with_nulls=False)
    application = groups.Application(project, seed=7)
    for _ in range(10):
        application.step()
    assert all(groups.allow_for_inserts(project).values())

    def lost_and_left_without(rows):
        project.sql(f"delete from t where id in (select id from before where {rows})")
        counted = witness.count(project, run_id=0)
        return counted["live rows lost"], counted["expired rows left"]

    due = project.value("select count(*) from before where expired")
    assert lost_and_left_without("expired is null") == (0, due)
    assert lost_and_left_without("expired") == (0, 0)
    assert lost_and_left_without("is_spared and grp = -2") == (groups.KEPT, 0)


def test_each_way_to_scrub_wrongly_is_caught(project):
    project.apply()
    witness.open_ledger(project)
    witness.make_table(project, 1000, seed=7)
    scrub = "update t set ip = null, agent = 'unknown' where id in (select id from unscrubbed {})"
    one_due, done = "where is_due order by id limit 1", scrub.format("where is_due")
    unscrubbed, changed, rewritten = scrubs.MUST_BE_ZERO
    ways = {
        done: [],
        scrub.format("where is_due offset 1"): [unscrubbed, "wrong count"],
        done.replace("ip = null, ", ""): [unscrubbed, "wrong count"],
        done.replace("ip = null", "ip = null, at = null"): [changed],
        f"{done}; {scrub.format(one_due)}": [rewritten],
        f"{done}; {scrub.format('where ip is null and not is_due')}": [changed, rewritten],
        f"{done}; delete from t where at is null": ["live rows lost", "wrong count"],
    }
    with scrubs.made(project):
        due = project.value("select count(*) from unscrubbed where is_due")
        receipt = {"state": "complete", "rows_deleted": 0, "rows_scrubbed": due}
        for script, expected in ways.items():
            with project.admin.transaction(force_rollback=True):
                project.sql(script)
                counted = Counter(scrubs.count(project) | witness.count(project, run_id=0))
            found = Round("key", "fast", [], receipt, counted, {}, None, "scrub").violations()
            assert [text.partition(":")[0] for text in found] == expected, script
