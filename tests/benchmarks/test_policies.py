"""The section on policies at a tiny size. Nothing here judges speed."""

import pytest

from benchmarks import policies, report
from benchmarks.families import PlainSql
from benchmarks.lab import BenchmarkError
from benchmarks.policy_shapes import Events
from benchmarks.sections import PGDRAIN, Options

OPTIONS = Options(5000, [], 1, 0, pg_batch_rows=0, partitions=0, blocked=0)


@pytest.mark.slow
def test_each_measure_takes_the_right_rows_and_is_reported(lab):
    parts = policies.parts(policies.MEASURES)
    results = {key: measure(lab, OPTIONS) | {"machine": "this"} for key, measure in parts.items()}

    each = [results["expression"], *results["keep_last"]["cases"], results["scrub"]]
    assert [one["contenders"][PGDRAIN]["rows_taken"] for one in each] == [900, 750, 0, 900, 0, 500]
    assert results["scrub"]["written_again"] == 0
    page = report.markdown(results)
    for words in ("its index", "50 groups of 20", "second `scrub`", "10 ÷ 1 schemas", "tick"):
        assert words in page


def test_a_live_row_that_was_scrubbed_is_caught(lab):
    with pytest.raises(BenchmarkError, match="wrong rows"):
        policies.trial(lab, Events(10), 0, PlainSql("update events set ip = null"), "table events")
