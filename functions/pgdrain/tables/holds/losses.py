"""Stops the policies that a hold bore on, when a migration has cut it off from its rows.

To tell, it keeps a record of the table, the column and the ways that each hold was last seen with.
"""

import shlex
from collections.abc import Iterable
from itertools import groupby

from pgdrain.control import exempt_ways, exemptions
from pgdrain.control.exempt_ways import Way
from pgdrain.control.exemptions import InForce
from pgdrain.errors import Refused
from pgdrain.notices import Code
from pgdrain.store import Transaction
from pgdrain.tables.family.graph import Family, Link, mentioned
from pgdrain.tables.holds import ways


def follow(tx: Transaction, ids: list[int] | None = None) -> None:
    """Brings the record of these holds, or of all, up to date. What is lost stays on it."""
    for id, places in groupby(exemptions.in_force(tx, ids), key=lambda one: one.id):
        found = list(places)
        if not exempt_ways.claim(tx, id):
            continue
        for one in found:
            if one.is_intact and one.is_own:
                exemptions.note_sighting(tx, id, one.relid, one.label, one.column, one.number)
        exemptions.note_partitions(tx, id, [oid for one in found for oid in one.covers])
        now, before = _ways_now(tx, found), exempt_ways.of_hold(tx, id)
        if sorted(repr(one._replace(id=0)) for one in before) != sorted(map(repr, now)):
            lost = _lost(before, now, exempt_ways.labels_in_use(tx, id))
            exempt_ways.remove(tx, [one.id for one in before if one not in lost])
            exempt_ways.add(tx, id, [one._asdict() for one in now])


def accept(tx: Transaction, id: int) -> list[str]:
    """Takes a hold's lost ways off the record, and returns the tables that they led to."""
    now = _ways_now(tx, exemptions.in_force(tx, [id]))
    lost = _lost(exempt_ways.of_hold(tx, id), now, exempt_ways.labels_in_use(tx, id))
    exempt_ways.remove(tx, [one.id for one in lost])
    return [one.child_label for one in lost]


def require_columns(in_force: Iterable[InForce]) -> None:
    for one in (one for one in in_force if not one.is_intact):
        raise Refused(
            f"table: rows of {one.label} are exempt by the column {one.column}, which has been "
            "dropped, replaced or given another type. So pgdrain cannot tell which rows to keep. "
            "Exempt them by a column that exists, and then run "
            f"`{_removal(one.label, one.column)}`.",
            code=Code.EXEMPT_COLUMN_GONE,
        )


def require_none(tx: Transaction, above: Family, touched: set[int], is_one_of_many: bool) -> None:
    """`above` has the tables that a batch touches, and all ways that lead to them."""
    members, now = above.members, [_recorded(above, link, 0) for link in above.links]
    labels = [one.label for one in members.values()]
    lost = _lost(exempt_ways.into(tx, list(members), labels), now, labels)
    schemas = sorted({one.schema for one in members.values()}) if is_one_of_many else None
    cut_off, newest = [way.column_id for way in lost], max(members, default=0)
    orphans = exempt_ways.orphans(tx, cut_off, sorted(touched), newest, schemas)
    for orphan in orphans:
        if orphan.columns is None:
            raise _table_is_gone(tx, orphan.column_id)
    for way in lost:
        raise _way_is_gone(tx, way.column_id, way.child_label, way.columns)
    # A table that was made since the hold, and has the same columns, may have taken the rows.
    keyed = {(one.child, column) for one in now for column in one.columns}
    for orphan, member in ((orphan, one) for orphan in orphans for one in members.values()):
        free = {name for name in member.columns if (member.oid, name) not in keyed}
        if orphan.columns and member.oid > orphan.newest_table and free >= {*orphan.columns}:
            raise _way_is_gone(tx, orphan.column_id, member.label, orphan.columns)


def _ways_now(tx: Transaction, places: list[InForce]) -> list[Way]:
    if not places:
        return []
    id, held = places[0].id, {one.root for one in places}
    below, above = ways.from_hold(tx, places), ways.above(tx, held)
    return [
        *(_recorded(below, link, id) for link in below.links),
        *(_recorded(above, link, id, is_above=True) for link in above.links if link.child in held),
    ]


def _recorded(graph: Family, link: Link, id: int, is_above: bool = False) -> Way:
    child, parent = graph.members[link.child], graph.members[link.parent]
    columns = mentioned(child, link.on) if link.on else [pair.child for pair in link.pairs]
    key_name = link.key.name if link.key else None
    return Way(0, id, is_above, child.oid, child.label, parent.oid, parent.label, key_name, columns)


def _lost(before: list[Way], now: list[Way], labels: list[str]) -> list[Way]:
    """A way survives a rename or a rebuild of either table, of its key, or of its columns.

    `labels` are those that a table has now.
    """
    by_child: dict[object, list[Way]] = {label: [] for label in labels}
    for one in (one for one in now if not one.is_above):
        by_child.setdefault(one.child, []).append(one)
        by_child.setdefault(one.child_label, []).append(one)

    def is_there(old: Way) -> bool:
        # If the table and its name have parted, each of the two must still have the way.
        heirs = [by_child[key] for key in (old.child, old.child_label) if key in by_child]
        return bool(heirs) and all(any(_is_same(old, new) for new in some) for some in heirs)

    return [one for one in before if not (one.is_above or is_there(one))]


def _is_same(old: Way, new: Way) -> bool:
    is_join = None in (old.key_name, new.key_name)
    return (old.parent == new.parent or old.parent_label == new.parent_label) and (
        is_join or old.key_name == new.key_name or old.columns == new.columns
    )


def _removal(table: str, column: str) -> str:
    return shlex.join(["pgdrain", "exempt", "remove", table, column, "--stale"])


def _table_is_gone(tx: Transaction, id: int) -> Refused:
    table, column = exempt_ways.placed_on(tx, id)
    return Refused(
        f"table: rows of {table} are exempt by {column}, but that table is gone. So pgdrain cannot "
        "tell which rows to keep. If they are now in another table, exempt them there. Then run "
        f"`{_removal(table, column)}`.",
        code=Code.EXEMPT_TABLE_GONE,
    )


def _way_is_gone(tx: Transaction, id: int, child: str, columns: list[str]) -> Refused:
    table, column = exempt_ways.placed_on(tx, id)
    return Refused(
        f"table: the exemption on {column} of {table} no longer reaches {child}, because the "
        f"foreign key or the `on` for {', '.join(columns)} is gone. Put that back. Or exempt the "
        f"rows that must stay in {child} itself, and then run `{_removal(table, column)}`.",
        code=Code.EXEMPT_WAY_GONE,
    )
