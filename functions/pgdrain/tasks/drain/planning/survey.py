"""Tries a policy on a few rows, to show their times, their families and what blocks them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import msgspec
import psycopg

from pgdrain.config import Policy
from pgdrain.errors import Notice, first_few
from pgdrain.rows import sample
from pgdrain.rows.family import ROOT, Effect, Family, Link, joins, search
from pgdrain.rows.keys import Columns, Key, Values, at_ctids
from pgdrain.rows.table import Table
from pgdrain.store import Transaction, brief, listed
from pgdrain.tasks.drain.planning import blockers
from pgdrain.tasks.drain.planning.times import PER_SECOND

_EXAMPLES = 5
_SECONDS_FOR_EACH = 1
_SECONDS_FOR_FILTERS = 0.2
_SECONDS = 1.5  # for finding the sample, and again for counting its relatives
_MOST_NAMED = 3


class Example(msgspec.Struct):
    key: dict[str, str]
    value: str | None = None
    time: str | None = None  # None if the value is NULL, or a number that is no time
    is_old: bool = False
    error: str | None = None
    is_kept: bool = False  # although it is old, by `where`, `keep_last` or an exemption


def examples(tx: Transaction, policy: Policy, table: Table, key: Columns) -> Iterator[Example]:
    """A few rows with the time that the policy reads in each, so that a wrong unit shows early."""
    columns = f"ctid::text, {Key(table.target, key).as_text()}"
    query = sample.on_pages(table, sample.pages_of(tx, table, 4 * _EXAMPLES), columns)
    places = tx.all(tuple[int, str, Values], query)
    wanted = f"{table.target.time}::text AS value, {table.selection.old()} AS is_old"
    for n in sorted({n * (len(places) - 1) // (_EXAMPLES - 1) for n in range(_EXAMPLES) if places}):
        _, ctid, values = places[n]
        named = dict(zip((column.name for column in key), values, strict=True))
        try:
            with tx.limited(_SECONDS_FOR_EACH):
                rows = tx.all(tuple[str | None, bool], table.select(wanted, at_ctids([ctid])))
        except sample.SLOW_OR_FAULTY as error:
            yield Example(named, error=brief(error))
            continue
        for value, is_old in rows:
            is_kept = is_old and _is_kept(tx, table, ctid)
            yield Example(named, value, value and _time(policy, value), is_old, is_kept=is_kept)


def _is_kept(tx: Transaction, table: Table, ctid: str) -> bool:
    with suppress(*sample.SLOW_OR_FAULTY), tx.limited(_SECONDS_FOR_FILTERS):
        return not table.has_row(tx, table.expired(at_ctids([ctid])))
    return False


def _time(policy: Policy, value: str) -> str | None:
    if not policy.column_unit:
        return value
    try:
        seconds = timedelta(seconds=float(value) / PER_SECOND[policy.column_unit])
        return (datetime(1970, 1, 1, tzinfo=UTC) + seconds).strftime("%Y-%m-%d %H:%M:%S+00")
    except (OverflowError, ValueError):
        return None


@dataclass
class Survey:
    rows: dict[Link, int | None] = field(default_factory=dict)  # estimated, or None if unknown
    warnings: list[Notice] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)


class Branch(msgspec.Struct):
    """One link of a family."""

    table: str
    depth: int
    columns: str | None
    on: str | None
    effect: Effect
    estimated_rows: int | None
    indexed: bool | None


def take(tx: Transaction, policy: Policy, table: Table, expired_rows: int) -> Survey:
    """`table` stands for all of the policy's partitions, which hold `expired_rows` together."""
    ctids: list[str] = []
    with suppress(*sample.SLOW_OR_FAULTY), tx.limited(_SECONDS):
        ctids = sample.some_expired(tx, table, blockers.SAMPLED_ROWS)
    shares: dict[Link, float | None] = dict.fromkeys(table.family.links)
    if ctids:
        shares |= _relatives(tx, table, ctids) | blockers.shares(tx, table, ctids)
    found = Survey({k: n if n is None else round(n * expired_rows) for k, n in shares.items()})
    keys = {link: found.rows[link] for link in table.family.with_effect(Effect.BLOCKS)}
    if any(rows != 0 for rows in keys.values()):
        cure = blockers.cure(tx, table.target)
        found.warnings.append(blockers.advice(policy, _blocked(keys, expired_rows), cure))
    return found


def tree(family: Family, rows: dict[Link, int | None]) -> list[Branch]:
    """Each link once, under the first link that leads to its parent."""
    drawn = {ROOT}

    def below(member: int, depth: int) -> Iterator[Branch]:
        for link in (link for link in family.links if link.parent == member):
            columns, indexed = (link.key.columns, link.key.indexed) if link.key else (None, None)
            label = family.members[link.child].label
            yield Branch(label, depth, columns, link.on, link.effect, rows.get(link), indexed)
            if link.takes_the_child and link.child not in drawn:
                drawn.add(link.child)
                yield from below(link.child, depth + 1)

    return list(below(ROOT, 1))


def _relatives(tx: Transaction, table: Table, ctids: list[str]) -> dict[Link, float | None]:
    """How many rows each link leads to, for each of these rows."""
    family = table.family
    links = [link for link in family.links if link.effect is not Effect.BLOCKS]
    links = [link for link in links if search.can_be_searched(family, link)]
    if not links:
        return {}
    taking = family.leading_to(link.parent for link in links)
    found, counts = search.Closure(family, taking), []
    for link in links:
        parents = "pgdrain_0" if link.parent == ROOT else found.rows(link.parent, [link])
        rows = joins.refers_to(family, link, parents)
        counts.append(f"(SELECT count(*) FROM {joins.source(family, link.child)} WHERE {rows})")
    roots = table.select(joins.columns(family, ROOT, links), at_ctids(ctids))
    closure = f", {found.from_roots('pgdrain_0')}" if taking else ""
    query = f"WITH RECURSIVE pgdrain_0 AS ({roots}){closure} SELECT ARRAY[{listed(counts)}]"
    with suppress(psycopg.errors.QueryCanceled), tx.limited(_SECONDS):
        met = tx.one(list[int], query) or []
        return {link: n / len(ctids) for link, n in zip(links, met, strict=True)}
    return {}


def _blocked(keys: dict[Link, int | None], expired_rows: int) -> str:
    known = Counter({blockers.named(link): rows for link, rows in keys.items() if rows})
    unknown = [blockers.named(link) for link, rows in keys.items() if rows is None]
    said = []
    if known:
        each = [f"about {rows:,} by {name}" for name, rows in known.most_common(_MOST_NAMED)]
        more = f", and some by {len(known) - len(each)} more" if len(known) > len(each) else ""
        said.append(
            f"Of about {expired_rows:,} expired rows, foreign keys would block "
            f"{', '.join(each)}{more}."
        )
    if unknown:
        said.append(
            f"The foreign key on {first_few(unknown)} may block rows. To tell "
            "how many, pgdrain needs SELECT there, an index on the key, and expired rows in its "
            "sample."
        )
    return " ".join(said)
