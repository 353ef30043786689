"""Finds the `on` of each child that has no foreign key. An archive's own text is never SQL."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from pgdrain.config.entries import Child
from pgdrain.config.models import Policy
from pgdrain.errors import Refused
from pgdrain.rows.schemas import search_path
from pgdrain.store import Database, Transaction
from pgdrain.tables import names
from pgdrain.tasks.restore.plan import Join, Segment


def added_to(
    db: Database, segments: list[Segment], policies: list[Policy], path: str
) -> list[Segment]:
    """Each table gets its joins from the first of the policies that has any for it."""

    @cache
    def joins_in(tenant: str | None) -> list[Join]:
        found: list[Join] = []
        with db.transaction(search_path=search_path(path, tenant)) as tx:
            for policy in policies:
                known = {join.table for join in found}
                found += [join for join in _joins(tx, policy) if join.table not in known]
        return found

    def joined(segment: Segment) -> Segment:
        tables = {entry.shape.names for entry in segment.entries}
        own = (join for join in joins_in(segment.tenant) if tables & {join.table, join.parent})
        return replace(segment, joins=tuple(own))

    return list(map(joined, segments))


def _joins(tx: Transaction, policy: Policy) -> Iterator[Join]:
    for child in (one for one in policy.children if isinstance(one, Child)):
        with suppress(Refused):
            own = names.find_table(tx, child.table)
            parent = names.find_table(tx, child.parent or policy.table)
            yield Join((own.schema, own.name), (parent.schema, parent.name), child.on)
