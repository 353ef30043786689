"""Plans one table: looks at its indexes and a sample, chooses a walk, and splits it into ranges."""

import math
from contextlib import suppress
from typing import NamedTuple

import msgspec
import psycopg

from pgdrain.config import Policy
from pgdrain.errors import MissingPrivilege
from pgdrain.rows import indexes, sample
from pgdrain.rows import sample as sampling
from pgdrain.rows.actions import action_of
from pgdrain.rows.keys import CTID, Key
from pgdrain.rows.plan import Bounds, Plain, TablePlan, WalkName
from pgdrain.rows.sample import Sample, TimeBudget
from pgdrain.rows.selection import is_about_data
from pgdrain.rows.table import Table
from pgdrain.rows.walks import Walk, walk_of
from pgdrain.store import Transaction
from pgdrain.tables import catalog
from pgdrain.tasks.drain.planning.choice import Choice, Chooser
from pgdrain.tasks.drain.sinks import shown_sink

MOST_RANGES = 4096
MOST_SAMPLED_PAGES = 1024
LEAST_SAMPLED_PAGES = 16
_ESTIMATED = ("rows", "expired", "old", "times", "early", "finer", "far", "ancient")
_BATCHES_IN_A_RANGE = 5
_RANGES_TO_SHARE = 16  # Even a small run gives every worker something to do.


class Analysis(msgspec.Struct, frozen=True):
    """Plain data, so that it can be stored when planning is interrupted."""

    plan: TablePlan
    bounds: Bounds
    walks: set[WalkName]  # that its indexes allow
    estimates: dict[str, int]  # each count of `sample.Page`, scaled to the whole table
    is_upper_bound: bool
    is_read_alone: bool
    example: str  # of a batch's statement
    has_brin: bool = False
    has_groups: bool = False  # an index that allows `expiry` whenever the data does
    failing_rows: int = 0  # as in `Sample`
    error: str = ""


class Facts(NamedTuple):
    """What the catalog says about a table. One query reads it for many tables."""

    table: Table
    size: catalog.Size
    indexes: indexes.Indexes
    version: str | None = None  # as pgdrain.table_version gave it before the rest was read


def facts_of(tx: Transaction, tables: list[Table], versions: dict[int, str | None]) -> list[Facts]:
    sizes = {size.oid: size for size in catalog.sizes(tx, [table.oid for table in tables])}
    found = zip(tables, indexes.of(tx, tables), strict=True)
    return [Facts(table, sizes[table.oid], own, versions.get(table.oid)) for table, own in found]


def analyze(
    tx: Transaction,
    policy: Policy,
    facts: Facts,
    label: str,
    share: float,
    budget: TimeBudget,
    why_not_expiry: str = "",
) -> Analysis:
    """`share` is this table's part of the run's pages. `why_not_expiry` rules that walk out."""
    table, own = facts.table, facts.indexes
    key = own.keys[0] if own.keys else CTID
    if key == CTID and table.may_keep_rows and not table.may_read:
        raise MissingPrivilege(
            f"table: {label} has a trigger or rule and no key, so pgdrain must read it "
            "directly to follow the rows that are kept. As its owner, run:",
            sql=f"GRANT SELECT ON {label} TO {catalog.current_role(tx)};",
        )
    sample, is_idle = _sample(tx, facts, share, budget)
    most_ranges = max(1, int(MOST_RANGES * share))
    rows_in_a_range = _BATCHES_IN_A_RANGE * min(policy.batch_rows, 50_000)
    chooser = Chooser(tx, table, sample, own, most_ranges, rows_in_a_range)
    if is_idle:
        choice = Choice("expiry", "its index shows that nothing has expired", own.expiry)
    else:
        choice = chooser.choose(policy.walk, may_use_expiry=not (why_not_expiry or sample.error))
    plan = TablePlan(
        oid=table.oid,
        label=label,
        filenode=table.filenode,
        walk=choice.walk,
        why=why_not_expiry or choice.why,
        key=key,
        expiry=choice.expiry or own.expiry,
        rows_per_page=sample.rows_per_page,
        row_bytes=sample.row_bytes,
        estimated_rows=sample.estimate("expired"),
        index=choice.other.oid if choice.other else None,
        is_filtered=choice.is_filtered,
        group=choice.group,
        plain=Plain(*table.names, facts.version) if facts.version and table.is_plain else None,
    )
    walk, bounds = walk_of(table.target, plan), choice.bounds
    if is_idle or (sample.is_whole and sample.is_exact and not plan.estimated_rows):
        bounds = []
    elif bounds is None:
        bounds = _split(tx, table, walk, sample, most_ranges, rows_in_a_range)
    return Analysis(
        plan=plan,
        bounds=bounds,
        walks=own.walks | {"expiry"} if chooser.has_a_btree else own.walks,
        estimates={name: sample.estimate(name) for name in _ESTIMATED},
        is_upper_bound=sample.is_upper_bound,
        is_read_alone=table.is_read_alone,
        example=action_of(policy, shown_sink(policy)).statement(table, walk.example()),
        has_brin=own.brin is not None,
        has_groups=any(other.group for other in own.others),
        failing_rows=sample.failing_rows,
        error=sample.error,
    )


def estimate(analyses: list[Analysis], what: str) -> int:
    return sum(one.estimates.get(what, 0) for one in analyses)


def sampled_pages(share: float) -> int:
    return max(LEAST_SAMPLED_PAGES, int(MOST_SAMPLED_PAGES * share))


def _sample(tx: Transaction, facts: Facts, share: float, budget: TimeBudget) -> tuple[Sample, bool]:
    """Also says whether the table's index on the expiry column holds nothing that is old."""
    if not facts.table.target.expression:
        return _plain_sample(tx, facts, share, budget)
    try:
        with tx.savepoint():
            return _plain_sample(tx, facts, share, budget)
    except psycopg.Error as error:
        if not is_about_data(error.sqlstate):
            raise
    return sample.take_despite_errors(tx, facts.table, facts.size), False


def _plain_sample(
    tx: Transaction, facts: Facts, share: float, budget: TimeBudget
) -> tuple[Sample, bool]:
    table, has_index = facts.table, "expiry" in facts.indexes.walks
    is_tiny = facts.size.pages <= LEAST_SAMPLED_PAGES  # The sample reads all of it.
    is_idle = has_index and not is_tiny and _nothing_is_old(tx, facts)
    # Take a small sample even so. Numbers in the wrong unit also look as if none were old.
    sample = sampling.take(tx, table, sampled_pages(0 if is_idle else share), facts.size)
    is_idle = is_idle or (has_index and is_tiny and not sample.count("old"))
    return sampling.apply_filters(tx, table, sample, budget), is_idle


def _split(
    tx: Transaction, table: Table, walk: Walk, sample: Sample, most: int, rows_in_a_range: int
) -> Bounds:
    work = sum(map(walk.cost, sample.pages)) * sample.table_pages / len(sample.pages)
    count = work / rows_in_a_range
    count = max(count, min(_RANGES_TO_SHARE, count * _BATCHES_IN_A_RANGE * 5))
    with tx.savepoint(undo=True):  # The setting must not reach the next table.
        tx.set(enable_seqscan="off")
        return walk.split(tx, table, sample, max(1, min(math.ceil(count), most)))


def _nothing_is_old(tx: Transaction, facts: Facts) -> bool:
    table, order = facts.table, Key(facts.table.target, facts.indexes.expiry).order()
    with suppress(psycopg.errors.QueryCanceled), tx.limited(1):  # Dead index entries may slow it.
        tx.set(enable_seqscan="off")
        return not tx.run(f"{table.select('', table.target.old())} ORDER BY {order} LIMIT 1")
    return False
