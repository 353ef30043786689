"""The section on archives at a tiny size. Nothing here judges speed."""

import gzip
import shutil

import pytest

from benchmarks import __main__ as command
from benchmarks import archives, report, undo
from benchmarks.contenders import Task
from benchmarks.families import PlainSql
from benchmarks.lab import BenchmarkError
from benchmarks.sections import Options
from benchmarks.shapes import Table, cutoff_at

OPTIONS = Options(2000, [], 1, 0, pg_batch_rows=0, partitions=0, blocked=0)
ABOUT = {"machine": "this", "repeats": 1}


@pytest.mark.slow
def test_each_contender_moves_the_expired_rows_and_is_reported(lab):
    result = archives.parts(["drain", "restore"])["archive"](lab, OPTIONS) | ABOUT
    assert [run["rows"] for run in result["contenders"].values()] == [1000] * 4
    page = report.markdown({"archive": result})
    for words in ("Drain ÷", "WAL ÷", "Restore ÷"):
        assert words in page


@pytest.mark.slow
def test_each_way_to_keep_rows_is_checked_and_reported(lab, monkeypatch):
    def once(one_round, rows, options):
        contenders = archives.summary([one_round(rows, True)])
        return {"rows": rows, "contenders": contenders, "memory_mb_at_a_tenth": 1}

    monkeypatch.setattr(undo, "_measure", once)
    page = report.markdown(
        {k: m(lab, OPTIONS) | ABOUT for k, m in undo.parts([*undo.MEASURES]).items()}
    )
    for words in ("stamping trigger ÷", "Archive and drop ÷", "`move_to` ÷"):
        assert words in page


def test_a_row_that_comes_back_changed_is_caught(lab, tmp_path):
    wrong = PlainSql("update events set payload = 'y' where id = 1")
    with lab.copy(Table(2000)) as database:
        task = Task(lab.server, database, cutoff_at(0.5), tmp_path, lab.server.port)
        with pytest.raises(BenchmarkError, match="another checksum"):
            archives.put_back(lab, Table(2000), task, "It", wrong)


def test_a_file_that_lacks_a_row_is_caught(tmp_path):
    (file := tmp_path / "1.csv.gz").write_bytes(gzip.compress(b"id\n") + gzip.compress(b"1\n"))
    with pytest.raises(BenchmarkError, match="hold 1 rows, but 2 went"):
        archives.check_files([file], 2, headers=True)


def test_archive_results_change_only_their_own_block(tmp_path, monkeypatch):
    page = shutil.copyfile(command.DOCS / "benchmarks.md", tmp_path / "benchmarks.md")
    monkeypatch.setattr(command, "DOCS", tmp_path)
    before = page.read_text()
    found = {archives.DRAIN: {"memory_mb": 100}, archives.RESTORE: {"memory_mb": 250}}
    results = {"wide-archive": {"rows": 100, "contenders": found} | ABOUT}
    command._write_docs(["archives"], results | {"rate": ABOUT, "unlink": ABOUT})
    above, below = "<!-- archive results -->\n", "<!-- /archive results -->"
    block = report.markdown(results)
    assert "| under 250 | 250      | **no** |\n\nMeasured on this." in block
    assert (
        page.read_text() == before.split(above)[0] + above + block + below + before.split(below)[1]
    )
    assert list(tmp_path.iterdir()) == [page]
