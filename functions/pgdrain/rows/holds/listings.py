"""The tables that the applied policies list in `children`, and the joins that they name."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pgdrain.config import Policy
from pgdrain.config.models import Child
from pgdrain.control import definitions
from pgdrain.errors import Refused
from pgdrain.rows.family import catalog
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.family.graph import Effect, Link
from pgdrain.rows.holds import exemptions
from pgdrain.rows.scope import search_path
from pgdrain.store import Transaction
from pgdrain.tables import names
from pgdrain.tables.catalog import FoundTable


class Listing(NamedTuple):
    """One policy's, in one of its schemas."""

    going: set[int]  # its own table, its children, and those that their cascades reach
    children: set[int]
    joins: list[Link]


class Listings:
    """It looks up only the policies that name a table in hand, so other tenants cost nothing."""

    def __init__(self, tx: Transaction) -> None:
        # The ways that a damaged policy has named count as lost.
        self._tx, self._policies = tx, definitions.policies(tx, "children")
        self._found: dict[tuple[str, str | None], Listing] = {}

    def around(self, members: Iterable[Member]) -> list[Listing]:
        """All that are known so far, after a look at those that may name these tables."""
        members = list(members)
        for own, (policy, path) in self._policies.items():
            written = [policy.table, *policy.child_tables]
            spelt = {name for text in written for _, name in names.table_spellings(text)}
            for schema in self._schemas(policy, [one for one in members if one.name in spelt]):
                if (own, schema) not in self._found:
                    with self._tx.savepoint(undo=True):
                        self._tx.set(search_path=search_path(path, schema))
                        self._found[own, schema] = self._look_up(policy, schema)
        return list(self._found.values())

    def _schemas(self, policy: Policy, met: list[Member]) -> Iterator[str | None]:
        if not policy.schemas:
            yield from [None] * bool(met)
            return
        schemas = {one.schema for one in met}
        if not all(map(policy.covers, schemas)):  # All tenants share that table.
            schemas |= {schema for _, schema, _ in exemptions.tables(self._tx)}
        yield from filter(policy.covers, sorted(schemas))

    def _look_up(self, policy: Policy, schema: str | None) -> Listing:
        own = self._find(policy.table, schema)
        whole = own.whole if own else None
        listing = Listing({whole} if whole else set(), set(), [])
        for entry, written in zip(policy.children, policy.child_tables, strict=True):
            if not (child := self._find(written)):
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
