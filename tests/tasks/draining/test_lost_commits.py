"""A crash or a failover may lose commits that the worker has seen succeed."""

import pytest

from pgdrain.engine.batches.throttle import Throttle
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from tests.support.postgres import Postgres
from tests.support.project import Project

pytestmark = pytest.mark.slow

# Commits stay in memory for a long while, so a crash loses them as a failover can.
LAZY = {
    "synchronous_commit": "off",
    "wal_writer_delay": "10s",
    "bgwriter_lru_maxpages": "0",
    "wal_buffers": "16MB",
}


def test_batches_lost_in_a_crash_are_done_again(tmp_path, monkeypatch):
    with Postgres(settings=LAZY) as server, Project(server, "postgres", tmp_path) as project:
        project.admin.execute("create role app login superuser")
        project.table(expired=3000, live=0)
        project.policy(batch_rows=10, walk="key")
        after_batch, flushed, counts = Throttle.after_batch, [], []

        def crash_until_a_commit_is_lost(throttle, *arguments):
            after_batch(throttle, *arguments)
            if not flushed:  # The claim survives, so that only the checkpoint tells of the loss.
                flushed.append(project.admin.execute("checkpoint"))
            elif not any(after > before for before, after in counts):
                before = project.value("select count(*) from t")
                server.restart("immediate")
                project.admin.close()
                counts.append((before, project.value("select count(*) from t")))
                assert len(counts) < 20

        monkeypatch.setattr(Throttle, "after_batch", crash_until_a_commit_is_lost)
        project.do("start", name="p")
        project.admin.execute("checkpoint")
        worker = Worker(project.db, WorkerContext())
        while worker.work_on_next():
            pass

        assert counts[-1][1] > counts[-1][0]
        assert project.receipt()["rows_deleted"] == 3000
        assert project.value("select count(*) from t") == 0
