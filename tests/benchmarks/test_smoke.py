"""The benchmark at a tiny size. Nothing here judges speed."""

from dataclasses import replace

import psycopg
import pytest

from benchmarks import application, report, sections
from benchmarks.contenders import PlainDelete
from benchmarks.lab import CONTENDER, BenchmarkError, open_lab
from benchmarks.server_log import transactions
from benchmarks.shapes import Table, cutoff_at
from benchmarks.trial import trial


@pytest.fixture(scope="module")
def lab():
    with open_lab(settings={}) as opened:
        yield opened


@pytest.mark.slow
def test_every_contender_removes_the_expired_rows_and_is_reported(lab, monkeypatch):
    monkeypatch.setattr(application, "_SECONDS_ALONE", 1)
    options = sections.Options(2000, [], 1, 120, pg_batch_rows=0, partitions=0, blocked=0)
    result = sections.pace(lab, options) | {"machine": "this", "repeats": 1}
    page = report.markdown({"pace": result})
    assert len(result["contenders"]) == 5
    for name, run in result["contenders"].items():
        assert run["rows_deleted"] == 1000
        assert f"| {name} " in page


@pytest.mark.slow
def test_a_section_that_restarts_the_server_leaves_its_settings_as_they_were(lab, monkeypatch):
    monkeypatch.setattr(application, "_SECONDS_ALONE", 1)
    monkeypatch.setattr(lab, "warm", lambda database: None)
    options = sections.Options(2000, [], 1, 120, pg_batch_rows=0, partitions=0, blocked=0)
    result = sections.buffers(lab, options) | {"machine": "this", "repeats": 1}
    assert "Four times the buffers" in report.markdown({"buffers": result})
    with lab.connect() as admin:
        assert admin.execute("show shared_buffers").fetchone() == ("128MB",)


@pytest.mark.parametrize(("share", "fault"), [(0.4, "200 expired rows"), (0.6, "Live rows")])
def test_a_contender_that_removes_the_wrong_rows_is_caught(lab, share, fault):
    class Wrong(PlainDelete):
        def prepare(self, task):
            return super().prepare(replace(task, cutoff=cutoff_at(share)))

    with pytest.raises(BenchmarkError, match=fault):
        trial(lab, Table(2000), 0.5, Wrong())


def test_the_log_shows_each_transaction_once_however_many_statements_it_has(lab):
    log = lab.server.process.log
    before = len(log.read_text())
    with psycopg.connect(lab.server.dsn(user=CONTENDER), autocommit=True) as connection:
        with connection.transaction():
            connection.execute("select pg_sleep(0.1)")
            connection.execute("select pg_sleep(%s)", [0.1])
        connection.execute("select 1")
    (began, ended), _ = transactions(log.read_text()[before:])
    assert ended - began > 0.19  # Both sleeps, less the log's rounding.
