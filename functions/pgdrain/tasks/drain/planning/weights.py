"""`hold_above`: the share of each table that a run would take, and whether that holds the run."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import psycopg

from pgdrain.config import Policy
from pgdrain.rows import sample
from pgdrain.rows.family import ROOT, Family, joins, parents_first
from pgdrain.rows.sample import HELD_FROM_ROWS
from pgdrain.rows.selection import Selection
from pgdrain.store import Transaction, quoted
from pgdrain.tables import relations

_SAMPLED_PAGES = 256
_SECONDS = 1.5  # for one table, and twice that for a whole family
_LONGEST_TEST = 20_000  # characters. The ways up to the policy's table can double at each level.
_UNAVAILABLE = (psycopg.errors.LockNotAvailable, psycopg.errors.OutOfMemory)


class Weight(NamedTuple):
    label: str
    name: str  # the same in each of a policy's schemas
    going: int
    rows: int
    is_upper_bound: bool = False


def hold(policy: Policy, weights: Iterable[Weight]) -> str | None:
    """Why a run must wait for approval."""
    for label, _, going, rows, is_upper_bound in weights:
        if rows > HELD_FROM_ROWS and going > policy.hold_above * rows:
            return (
                f"It would {'scrub' if policy.scrub else 'delete'} "
                f"{'up to' if is_upper_bound else 'about'} {going:,} of the {rows:,} rows of "
                f"{label} ({going / rows:.0%}), and hold_above is {policy.hold_above:g}."
            )
    return None


def hold_of_schemas(policy: Policy, reasons: list[str], weights: Iterable[Weight]) -> str | None:
    """One schema's reason holds the whole run, and so does the sum of all schemas."""
    if not reasons:
        return hold(policy, _together(weights))
    more = "One more schema is" if len(reasons) == 2 else f"{len(reasons) - 1:,} more schemas are"
    return reasons[0] + (f" {more} over it too." if reasons[1:] else "")


def of_family(
    tx: Transaction, selection: Selection, family: Family, own: Weight, old_rows: int
) -> Iterator[Weight]:
    """Follows a sample of each table's rows up to the policy's table, so one huge family shows.

    A table that cannot be read, or not in time, is taken to lose the policy's table's share.
    """
    target, stop_at = selection.target, time.monotonic() + 2 * _SECONDS
    # `keep_last` cannot judge a row alone, so it takes its share of the old rows' families.
    narrowing = [] if target.newest else selection.narrowing()
    scale = min(own.going / max(old_rows, 1), 1) if target.newest else 1
    tests = _tests(family, " AND ".join([target.old(), *narrowing]))
    for oid in family.going:
        member, share, is_guessed = family.members[oid], own.going / max(own.rows, 1), True
        pages, rows = 0, 0
        with suppress(*_UNAVAILABLE), tx.savepoint():
            pages, rows = relations.extent(tx, member.tree)
        if pages and time.monotonic() < stop_at:
            part, goes = min(_SAMPLED_PAGES / pages, 1), tests[oid] if own.going else "false"
            counts = (
                f"SELECT ARRAY[count(*), count(*) FILTER (WHERE {goes})]"
                f" FROM {joins.source(family, oid)}"
                f" TABLESAMPLE SYSTEM ({100 * part}) REPEATABLE (0)"
            )
            with suppress(*sample.SLOW_OR_FAULTY, *_UNAVAILABLE), tx.limited(_SECONDS):
                ((met, going),) = tx.all(list[int], counts)
                rows, share, is_guessed = round(met / part), scale * going / max(met, 1), False
        name = member.name if member.schema == target.schema else member.label
        yield Weight(member.label, name, round(share * rows), rows, is_guessed)


def _tests(family: Family, is_expired: str) -> dict[int, str]:
    """For each member, a condition that is true for the rows that go."""
    tests, root = {ROOT: is_expired}, family.members[ROOT]
    taking = [link for link in family.links if link.takes_the_child and link.child != link.parent]
    # In a cycle, a key to a table that comes later is left out.
    for oid in (parents_first(taking) or [ROOT, *family.going])[1:]:
        ways = []
        for link in taking:
            if link.child == oid and link.parent in tests:
                source = joins.source(family, link.parent)
                if link.parent == ROOT:  # With its inheritance children.
                    source = quoted(root.schema, root.name)
                columns = joins.columns(family, link.parent, [link])
                parents = f"(SELECT {columns} FROM {source} WHERE {tests[link.parent]})"
                ways.append(joins.refers_to(family, link, parents, one_by_one=True))
        tests[oid] = " OR ".join(ways if sum(map(len, ways)) < _LONGEST_TEST else ways[:1])
    return tests


def _together(weights: Iterable[Weight]) -> Iterator[Weight]:
    by_name = defaultdict(list)
    for one in weights:
        by_name[one.name].append(one)
    for name, each in by_name.items():
        rows = sum({one.label: one.rows for one in each}.values())  # A shared table counts once.
        going = min(sum(one.going for one in each), rows)
        label = f"{name} in {len(each):,} schemas"
        yield Weight(label, name, going, rows, any(one.is_upper_bound for one in each))
