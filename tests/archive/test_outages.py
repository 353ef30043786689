"""A folder that cannot be written holds the drain up, and costs no row."""

import pytest

from tests.archive.folders import (
    SMALL_SPOOL,
    archived_ids,
    manifest_of,
    obstruct,
    opened,
    padding,
    restore,
    work,
    work_until_idle,
)
from tests.families.support import THREE, ids
from tests.support import faults
from tests.support.command import call

pytestmark = pytest.mark.slow


def status(project, *arguments):
    return " ".join(call(project, "status", *arguments).stdout.split())


def gone(project, expired=faults.EXPIRED):
    return sorted({*range(1, expired + 1)} - {*ids(project)})


def test_a_full_spool_stops_the_drain_until_the_folder_is_mended(project):
    project.table(faults.EXPIRED, live=1)
    project.sql(padding())
    folder = opened(project, SMALL_SPOOL, walk="key", batch_rows=20)
    obstacle = obstruct(folder)

    work_until_idle(project)

    receipt = project.receipt()
    assert 0 < receipt["rows_deleted"] == len(gone(project)) < faults.EXPIRED
    assert 2**16 <= receipt["archive"]["pending_bytes"] < 3 * 2**16
    assert "spool is full" in receipt["waiting_on"]
    assert "cannot be written" in status(project, "p")
    assert "cannot be written" in status(project)

    obstacle.unlink()
    project.travel("1 minute")
    receipt = project.run()
    assert (receipt["state"], receipt["archive"]["error"]) == ("complete", None)
    assert archived_ids(folder) == list(range(1, faults.EXPIRED + 1))


def test_a_started_run_waits_for_its_first_manifest(project):
    project.sql(THREE)
    (project.folder / "archive").touch()
    project.policy(archive="archive")
    project.do("start", name="p")

    work_until_idle(project)

    assert ids(project) == [1, 2, 3]
    assert "cannot be written" in project.receipt()["waiting_on"]
    (project.folder / "archive").unlink()
    project.travel("1 minute")
    assert project.run()["rows_deleted"] == 2


def test_a_run_is_not_complete_or_restorable_while_its_folder_is_away(project):
    project.sql(THREE)
    folder = opened(project)
    away = folder.rename(project.folder / "away")

    work_until_idle(project)

    receipt = project.receipt()
    assert (receipt["state"], receipt["rows_deleted"]) == ("draining", 2)
    assert "Put it back" in receipt["waiting_on"]
    assert not folder.exists()
    early = call(project, "restore", "p")
    assert early.returncode != 0
    assert "not whole yet" in early.stderr

    away.rename(folder)
    assert restore(project)["rows_restored"] == 2


def pass_the_deadline(project):
    project.travel("21 hours")
    project.tick()


@pytest.mark.parametrize(
    ("end", "state"),
    [
        (lambda project: project.do("cancel", run="p"), "cancelled"),
        (lambda project: project.policy(keep="31 days"), "cancelled"),
        (lambda project: project.apply(policies={}), "cancelled"),
        (pass_the_deadline, "failed"),
    ],
    ids=["cancel", "changed policy", "removed policy", "deadline"],
)
def test_a_run_that_ends_early_keeps_its_spool_past_its_history(project, end, state):
    project.table(faults.EXPIRED, live=1)
    folder = opened(project, **faults.SMALL)
    obstacle = obstruct(folder)
    work(project)
    deleted = gone(project)
    assert 0 < len(deleted) < faults.EXPIRED

    end(project)
    work_until_idle(project)
    project.travel("410 days")
    project.tick()

    receipt = project.receipt(1)
    assert (receipt["state"], receipt["rows_deleted"]) == (state, len(deleted))
    assert receipt["archive"]["pending_bytes"] > 0
    assert "cannot be written" in status(project)

    obstacle.unlink()
    assert call(project, "worker", "--once").returncode == 0
    assert archived_ids(folder) == deleted == gone(project)
    assert manifest_of(folder)["state"] == state
    assert manifest_of(folder)["reason"] == receipt["reason"]
    project.tick()
    assert project.rows("select from pgdrain.runs union all select from pgdrain.spool") == []
