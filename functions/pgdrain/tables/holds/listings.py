"""The tables that the applied policies list in `children`, and the joins that they name."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pgdrain.config import Policy
from pgdrain.config.models import Child
from pgdrain.config.stored import Unreadable, stored_policy
from pgdrain.control import definitions, exemptions
from pgdrain.errors import Refused
from pgdrain.store import Transaction
from pgdrain.tables import names
from pgdrain.tables.catalog import FoundTable
from pgdrain.tables.family import catalog
from pgdrain.tables.family.catalog import Member
from pgdrain.tables.family.graph import Effect, Link
from pgdrain.tables.scope import search_path


class Listing(NamedTuple):
    """One policy's, in one of its schemas."""

    going: set[int]  # its own table, its children, and those that their cascades reach
    children: set[int]
    joins: list[Link]


class Listings:
    """It looks up only the policies that name a table in hand, so other tenants cost nothing."""

    def __init__(self, tx: Transaction) -> None:
        self._tx, self._policies = tx, []
        self._found: dict[tuple[str, str | None], Listing] = {}
        for one in definitions.with_children(tx):
            with suppress(Unreadable):  # The ways that it named then count as lost.
                self._policies.append((one, stored_policy(one.spec)))

    def around(self, members: Iterable[Member]) -> list[Listing]:
        """All that are known so far, after a look at those that may name these tables."""
        members = list(members)
        for applied, policy in self._policies:
            written = [policy.table, *map(_table_of, policy.children)]
            spelt = {name for text in written for _, name in names.table_spellings(text)}
            for schema in self._schemas(policy, [one for one in members if one.name in spelt]):
                if (applied.name, schema) not in self._found:
                    with self._tx.savepoint(undo=True):
                        self._tx.set(search_path=search_path(applied.search_path, schema))
                        self._found[applied.name, schema] = self._look_up(policy, schema)
        return list(self._found.values())

    def _schemas(self, policy: Policy, met: list[Member]) -> Iterator[str | None]:
        if not policy.schemas:
            yield from [None] * bool(met)
            return
        pattern = "|".join(re.escape(one).replace(r"\*", ".*") for one in policy.patterns)
        schemas = {one.schema for one in met}
        if not all(re.fullmatch(pattern, one) for one in schemas):  # All tenants share that table.
            schemas |= {one.schema for one in exemptions.tables(self._tx)}
        yield from (one for one in sorted(schemas) if re.fullmatch(pattern, one))

    def _look_up(self, policy: Policy, schema: str | None) -> Listing:
        own = self._find(policy.table, schema)
        whole = catalog.whole_table(self._tx, own.oid) if own else None
        listing = Listing({whole} if whole else set(), set(), [])
        for entry in policy.children:
            if not (child := self._find(_table_of(entry))):
                continue
            listing.children.add(child.oid)
            if isinstance(entry, Child) and (
                parent := self._find(entry.parent) if entry.parent else own
            ):
                above = whole if whole and parent == own else parent.oid
                both = parent.name, child.name
                listing.joins.append(
                    Link(above, child.oid, Effect.DELETED, on=entry.on, names=both)
                )
        keys = catalog.foreign_keys(self._tx, whole, sorted(listing.children), [])
        listing.going.update(listing.children, (k.referencing for k in keys if k.on_delete == "c"))
        return listing

    def _find(self, written: str, schema: str | None = None) -> FoundTable | None:
        with suppress(Refused):
            return names.find_table(self._tx, written, schema=schema)
        return None


def _table_of(entry: str | Child) -> str:
    return entry if isinstance(entry, str) else entry.table
