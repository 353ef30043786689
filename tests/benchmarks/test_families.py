"""The section on families at a tiny size. Nothing here judges speed."""

import shutil
import warnings
from importlib.util import find_spec

import pytest

from benchmarks import __main__ as command
from benchmarks import families, report
from benchmarks.contenders import PlainDelete
from benchmarks.family_shapes import Chain, Orders
from benchmarks.lab import BenchmarkError
from benchmarks.sections import PGDRAIN, Options
from benchmarks.shapes import Table

OPTIONS = Options(2000, [], 1, 0, pg_batch_rows=0, partitions=0, blocked=0)
ABOUT = {"machine": "this", "repeats": 1}


def deleted(result):
    return {name: run["rows_deleted"] for name, run in result["contenders"].items()}


@pytest.mark.slow
def test_each_measure_removes_the_right_rows_and_is_reported(lab):
    parts = families.parts(["children", "growth", "unlink", "exemptions", "holds"])
    results = {key: measure(lab, OPTIONS) | ABOUT for key, measure in parts.items()}
    assert {key: deleted(result) for key, result in results.items()} == {
        "orders": {families.SQL: 1300, PGDRAIN: 1300, families.SMALL: 130},
        "unlink": {families.SQL: 12, PGDRAIN: 12, families.FIXED: 0},
        "exemptions": {PGDRAIN: 1000, families.EXEMPT: 998},
        "holds": {PGDRAIN: 1000, families.EXEMPT: 950},
    }
    page = report.markdown(results)
    for words in ("at 200 orders", "orders: time", "orders: memory", "at 12 rows", "20 exempt"):
        assert words in page


@pytest.mark.slow
def test_django_removes_whole_families(lab):
    if not find_spec("django"):
        warnings.warn(why := "Django's run is untested: `make bench` installs it.", stacklevel=1)
        pytest.skip(why)
    assert families.trial(lab, Orders(20), 0.5, families.DjangoDelete())["rows_deleted"] == 130


def test_a_live_orders_lost_note_is_caught(lab):
    sql = f"{families._DELETES['three DELETEs']}; delete from notes where id = 160"
    with pytest.raises(BenchmarkError, match="left in notes"):
        families.trial(lab, Orders(20), 0.5, families.PlainSql(sql))


def test_a_link_that_was_cut_needlessly_is_caught(lab):
    sql = "update entries set previous_id = null; delete from entries where {expired}"
    with pytest.raises(BenchmarkError, match="left in entries"):
        families.trial(lab, Chain(14), 0.5, families.PlainSql(sql))


def test_a_lost_exempt_row_is_caught(lab):
    with pytest.raises(BenchmarkError, match="left in events"):
        families.trial(lab, Table(2000), 0.5, PlainDelete(), kept=[1])


@pytest.mark.parametrize(("sections", "others"), [(["families"], {"rate": ABOUT}), ([], {})])
def test_family_results_change_only_their_own_block(tmp_path, monkeypatch, sections, others):
    page = shutil.copyfile(command.DOCS / "benchmarks.md", tmp_path / "benchmarks.md")
    monkeypatch.setattr(command, "DOCS", tmp_path)
    before = page.read_text()
    runs = {families.DJANGO: 12, families.SMALL: 2}
    found = {name: {"seconds": each, "all_seconds": [each]} for name, each in runs.items()}
    results = {"orders": {"orders": 200, "few_orders": 20, "contenders": found} | ABOUT}
    command._write_docs(sections, results | others)
    above, below = "<!-- family results -->\n", "<!-- /family results -->"
    block = report.markdown(results)
    assert "| 5 or more | 6.00 (12.00 / 2.00 s) | yes |\n\nMeasured on this." in block
    assert (
        page.read_text() == before.split(above)[0] + above + block + below + before.split(below)[1]
    )
    assert list(tmp_path.iterdir()) == [page]
