"""Refuses a `column_unit` that does not fit the numbers."""

from collections.abc import Callable
from contextlib import suppress

from pgdrain.config import Policy
from pgdrain.errors import Refused
from pgdrain.notices import Code
from pgdrain.rows import sample
from pgdrain.rows.selection import Selection
from pgdrain.rows.table import locate_all
from pgdrain.rows.target import Target
from pgdrain.store import Transaction
from pgdrain.tables import catalog
from pgdrain.tables.catalog import Member
from pgdrain.tasks.drain.planning.analysis import LEAST_SAMPLED_PAGES

_MOST_TABLES = 5
_FAULTS = {"early": "lie before 1980", "finer": "lie thousands of years ahead"}


def require_to_fit(policy: Policy, target: Target, count: Callable[[str], float]) -> None:
    """`count` gives the estimate for a field of `sample.Page`."""
    for what, fault in _FAULTS.items():
        if 2 * count(what) > count("times"):
            how = (
                f'column_unit: read as "{policy.column_unit}",'
                if policy.column_unit
                else "expression:"
            )
            raise Refused(
                f"{how} most values of {target.time_label} "
                f"{fault}. Check the unit: times of today have 10 digits in seconds, 13 in "
                '"ms", 16 in "us" and 19 in "ns".',
                code=Code.BAD_COLUMN,
            )


def check(tx: Transaction, policy: Policy, target: Target, leaves: list[Member]) -> None:
    """For tables that no plan has sampled. It looks at the largest few."""
    largest = sorted((one for one in leaves if one.pages), key=lambda one: -one.pages)
    if not (policy.column_unit and largest):
        return
    oids, samples = [one.oid for one in largest[:_MOST_TABLES]], []
    for table in filter(None, locate_all(tx, Selection.of(policy, target), oids)):
        with suppress(*sample.SLOW_OR_FAULTY), tx.savepoint():
            samples.append(sample.take(tx, table, LEAST_SAMPLED_PAGES, catalog.size(tx, table.oid)))
    require_to_fit(policy, target, lambda what: sum(one.estimate(what) for one in samples))
