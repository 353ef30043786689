"""The benchmark of fleets runs."""

import pytest

from benchmarks import fleet, report
from benchmarks.sections import Options


@pytest.mark.slow
def test_each_target_is_reported(lab):
    found = fleet.measure(lab, Options(2000, [], 1, 0, 0, 0, 0), size=3)

    page = report.markdown({fleet.KEY: found | {"machine": "this", "repeats": 1}})

    for words in ("An idle tick, 3 databases ÷ one", "`status`, 3", "memory", "while 1 hang"):
        assert words in page
