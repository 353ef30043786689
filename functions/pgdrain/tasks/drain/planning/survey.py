"""Tries a policy on a few expired rows, to tell how large its families are and what blocks them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import psycopg

from pgdrain.config import Policy
from pgdrain.notices import Notice, first_few
from pgdrain.rows import sample
from pgdrain.rows.family import joins, search
from pgdrain.rows.family.graph import ROOT, Effect, Family, Link
from pgdrain.rows.keys import at_ctids
from pgdrain.rows.table import Table
from pgdrain.store import Transaction, listed
from pgdrain.tasks.drain.planning import blockers
from pgdrain.tasks.drain.planning.examples import Example

_SECONDS = 1.5  # for finding the sample, and again for counting its relatives
_MOST_NAMED = 3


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
