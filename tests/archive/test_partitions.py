"""A partition is archived and then dropped, and no row is lost in between."""

import psycopg
import pytest

from pgdrain.archive import parked, writer
from pgdrain.config import Limits, Size
from tests.archive.folders import (
    archive,
    archived_ids,
    contents,
    counts,
    obstruct,
    opened,
    padding,
    restore,
    segments,
    work_until_idle,
)
from tests.families.support import ids
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

ROWS = 600
TABLE = f"""
    create table shops (id int primary key); insert into shops values (1);
    create table t (id int, at timestamptz, shop int references shops on delete cascade)
        partition by range (at);
    create table t_old partition of t for values from ('2020-01-01Z') to ('2021-01-01Z')
        partition by hash (id);
    create table t_even partition of t_old for values with (modulus 2, remainder 0);
    create table t_odd partition of t_old for values with (modulus 2, remainder 1);
    create table t_new partition of t for values from ('2021-01-01Z') to (maxvalue);
    insert into t select g, '2020-06-01Z', 1 from generate_series(1, {ROWS}) g;
    insert into t values (0, '2022-01-01Z'), (-1, now()); {padding(hashes=8)} select"""
ALL = list(range(ROWS + 1))


@pytest.fixture
def waiting(project, monkeypatch):
    """The folder of a run that has detached t_old, and cannot write its files."""
    monkeypatch.setattr(parked, "_MEMBER_BYTES", 2**15)
    project.sql(TABLE)
    project.sql("delete from t where id = 0")
    obstruct(folder := opened(project, {"max_spool": "64 kB"}, partitions="drop"))
    work_until_idle(project)
    assert (ids(project), project.receipt()["state"]) == ([-1], "draining")
    (folder / "public.t").unlink()
    return folder


def finish(project):
    def is_finished():
        project.sql("update pgdrain.archives set retry_at = null")
        work_until_idle(project)
        return project.value("select bool_and(is_closed) from pgdrain.archives")

    wait_until(is_finished)


def write_one_file(project):
    answers = iter([True, False])
    writer.write(project.db, 1, Limits(max_spool=Size("64 kB")), goes_on=lambda: next(answers))
    assert project.receipt()["archive"]["files"] == 1


def test_it_is_archived_and_dropped_and_a_restore_creates_it_again(project):
    project.sql(TABLE)
    before = contents(project)

    folder = archive(project, partitions="drop")

    assert project.value("select to_regclass('t_old')") is None
    assert (ids(project), archived_ids(folder)) == ([-1], ALL)
    receipt = restore(project)
    assert (receipt["partitions_created"], *counts(receipt)) == (["public.t_old"], ROWS + 1, 0)
    assert contents(project) == before


def test_while_it_waits_nothing_changes_it_and_a_cancelled_run_still_archives_it(project, waiting):
    for write in ["insert into t_even values (2, '2020-06-01Z')", "update t_old set id = id"]:
        with pytest.raises(psycopg.errors.CheckViolation), project.admin.transaction():
            project.sql(write)
    project.sql("delete from shops")
    project.do("cancel", run="p")

    finish(project)

    assert archived_ids(waiting) == ALL[1:]
    assert project.value("select to_regclass('t_old')") is None


def test_a_rewrite_in_between_doubles_no_row(project, waiting):
    write_one_file(project)
    project.sql("create index on t_old (pad)")
    project.admin.execute("cluster t_even using t_even_pad_idx")

    finish(project)

    assert len(segments(waiting)) > 2
    assert archived_ids(waiting) == ALL[1:]


def test_a_partition_that_is_attached_again_leaves_the_archive(project, waiting):
    write_one_file(project)
    project.sql(
        "alter table t attach partition t_old for values from ('2020-01-01Z') to ('2021-01-01Z')"
    )

    finish(project)

    assert (len(ids(project)), archived_ids(waiting)) == (ROWS + 1, [])
    project.sql("insert into t values (5, '2020-06-01Z')")


def test_a_table_that_somebody_drops_is_not_called_archived(project, waiting):
    project.sql("drop table t_old; update pgdrain.archives set retry_at = null")

    work_until_idle(project)

    receipt = project.receipt()
    assert receipt["state"] == "draining" and "only a backup" in receipt["archive"]["error"]
    project.sql(receipt["archive"]["error"].split("`")[1])
    finish(project)


def test_one_that_a_view_needs_is_archived_by_rows(project):
    project.sql(f"{TABLE}; create view old as table t_old")

    folder = archive(project, partitions="drop")

    assert (archived_ids(folder), project.rows("table old")) == (ALL, [])


def test_it_comes_back_under_another_name_if_its_own_is_taken(project):
    project.sql(TABLE)
    before = contents(project)
    archive(project, partitions="drop")
    project.sql("create table t_old (other text)")

    assert restore(project)["partitions_created"] == ["public.t_old_restored"]
    assert contents(project) == before
