"""Whatever the schema and its triggers, a drain and a restore leave every table as it was."""

from collections import Counter

import pytest

from pgdrain.tasks.restore import ranges
from tests.archive.folders import contents, restore
from tests.archive.random_schemas import application
from tests.support.project import POLICY

pytestmark = pytest.mark.slow

SEEDS = [1, 2, 3, 4, 10, 11, 23, 26, 28, 52, 53, 57, 62, 90]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_table_ends_equal_to_what_it_was(project, monkeypatch, seed):
    if seed % 2:  # Each archived batch then goes back by itself, and in several parts.
        monkeypatch.setattr(ranges, "_FIRST_BYTES", 1)
        monkeypatch.setattr(ranges, "_FIRST_ROWS_UNDER_TRIGGERS", 3)
    made = application(seed)
    project.sql(made.script)
    before = contents(project, *made.tables)
    kept = POLICY | {"archive": "archive", "archive_keep": "1 day"}
    policies = {"s": kept | {"scrub": made.scrub}} if made.scrub else {}
    project.apply(policies=policies | {"p": kept | made.policy})

    for name in [*policies, "p"]:
        receipt = project.run(name, workers=1, approve=True)
        assert (receipt["state"], receipt["rows"] > 0) == ("complete", True), receipt
    for name in ["p", *policies]:
        restore(project, name)

    assert differences(project, before) == {}
    assert restore(project)["rows_restored"] == 0
    assert differences(project, before) == {}


def differences(project, before):
    """For each table that differs, some of the rows that it lacks, and some that it has gained."""
    now = contents(project, *before)
    each = ((table, Counter(before[table]), Counter(now[table])) for table in before)
    return {table: ([*a - b][:3], [*b - a][:3]) for table, a, b in each if a != b}
