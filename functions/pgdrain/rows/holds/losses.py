"""Stops the policies that a hold bore on, when a migration has cut it off from its rows.

To tell, it keeps a record of the table, the column and the ways that each hold was last seen with.
"""

import shlex
from collections.abc import Iterable
from itertools import groupby

from pgdrain.errors import Code, Notice, Refused
from pgdrain.rows.family import Effect, Family, Link
from pgdrain.rows.holds import exempt_ways, exemptions, ways
from pgdrain.rows.holds.exempt_ways import Way
from pgdrain.store import Transaction


def follow(tx: Transaction, ids: list[int] | None = None) -> list[Way]:
    """Brings the record of these holds, or of all, up to date. What is lost stays on it.

    Returns one lost way of each hold that has any.
    """
    first_lost = []
    for id, places in groupby(exemptions.in_force(tx, ids), key=lambda one: one.id):
        found = list(places)
        if not exempt_ways.claim(tx, id):
            continue
        for one in found:
            if one.is_intact and one.is_own:
                exemptions.note_sighting(tx, id, one.relid, one.label, one.column, one.number)
        exemptions.note_partitions(tx, id, [oid for one in found for oid in one.covers])
        now, before = _ways_now(tx, found), exempt_ways.of_hold(tx, id)
        joins = [one for one in now if one.key_name is None and not one.is_above]
        if joined := {oid for one in joins for oid in (one.parent, one.child)}:
            exempt_ways.note_partitions(tx, sorted(joined))
        if sorted(repr(one._replace(id=0)) for one in before) != sorted(map(repr, now)):
            lost = _lost(before, now, exempt_ways.labels_in_use(tx, id))
            exempt_ways.remove(tx, [one.id for one in before if one not in lost])
            exempt_ways.add(tx, id, [one._asdict() for one in now])
            first_lost += lost[:1]
    return first_lost


def in_words(tx: Transaction, lost: Way) -> Notice:
    return _way_is_gone(tx, lost.column_id, lost.child_label, lost.columns, lost.child_label).notice


def cut_off(tx: Transaction, id: int) -> list[str]:
    """The tables to which a hold has lost a way."""
    return sorted({one.child_label for one in _all_lost(tx, id)})


def accept(tx: Transaction, id: int, by: str, reason: str | None) -> list[str]:
    """Records that a person has given up a hold's lost ways. Returns the tables they led to."""
    tables = cut_off(tx, id)
    exempt_ways.remove(tx, [one.id for one in _all_lost(tx, id)])
    exempt_ways.note_given_up(tx, id, tables, by, reason)
    return tables


def require_columns(in_force: Iterable[exemptions.InForce]) -> None:
    for one in (one for one in in_force if not one.is_intact):
        raise Refused(
            f"table: rows of {one.label} are exempt by the column {one.column}, which has been "
            "dropped, replaced, or given another type or other labels. So pgdrain cannot tell "
            "which rows to keep. Exempt all of them again as they are now, and then run "
            f"`{_removal(one.label, one.column)}`.",
            code=Code.EXEMPT_COLUMN_GONE,
        )


def require_none(tx: Transaction, above: Family, touched: set[int], is_one_of_many: bool) -> None:
    """`above` has the tables that a batch touches, and all ways that lead to them."""
    members, now = above.members, [_recorded(above, link, 0) for link in above.links]
    labels = [one.label for one in members.values()]
    listed = [_recorded(above, link, 0) for link in above.with_effect(Effect.DELETED)]
    lost = [
        way
        for flows, open_ways in ((True, now), (False, listed))
        for way in _lost(exempt_ways.into(tx, list(members), labels, flows), open_ways, labels)
    ]
    schemas = sorted({one.schema for one in members.values()}) if is_one_of_many else None
    ids, newest = [way.column_id for way in lost], max(members, default=0)
    orphans = exempt_ways.orphans(tx, ids, sorted(touched), newest, schemas)
    for orphan in orphans:
        if orphan.columns is None:
            raise _table_is_gone(tx, orphan.column_id)
    for way in lost:
        label = members[way.child].label if way.child in members else way.child_label
        raise _way_is_gone(tx, way.column_id, label, way.columns, way.child_label)
    # A table that was made since the hold, and has the same columns, may have taken the rows.
    keyed = {(one.child, column) for one in now for column in one.columns}
    for orphan, member in ((orphan, one) for orphan in orphans for one in members.values()):
        free = {name for name in member.columns if (member.oid, name) not in keyed}
        if orphan.columns and member.oid > orphan.newest_table and free >= {*orphan.columns}:
            raise _way_is_gone(tx, orphan.column_id, member.label, orphan.columns, orphan.label)


def _all_lost(tx: Transaction, id: int) -> list[Way]:
    now = _ways_now(tx, exemptions.in_force(tx, [id]))
    return _lost(exempt_ways.of_hold(tx, id), now, exempt_ways.labels_in_use(tx, id))


def _ways_now(tx: Transaction, places: list[exemptions.InForce]) -> list[Way]:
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
    columns, key_name = graph.columns_of(link), link.key.name if link.key else None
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
    """The key's name counts only once its columns have other names, and nothing took theirs."""
    shorter, longer = sorted((set(old.columns), set(new.columns)), key=len)
    return (old.parent == new.parent or old.parent_label == new.parent_label) and (
        shorter <= longer
        if old.columns_remain
        else old.key_name == new.key_name or shorter == longer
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


def _way_is_gone(
    tx: Transaction, id: int, child: str, columns: list[str], recorded_as: str
) -> Refused:
    """It names every table that its cure gives up."""
    table, column = exempt_ways.placed_on(tx, id)
    others = ", ".join(one for one in cut_off(tx, id) if one != recorded_as)
    also = f" It has lost its way to {others} too." if others else ""
    return Refused(
        f"table: the exemption on {column} of {table} no longer reaches {child}, because the "
        f"foreign key or the entry of `children` for {', '.join(columns)} is gone.{also} Put that "
        f"back. Or exempt the rows that must stay in {'those tables' if others else child} "
        f"directly, and then run `{_removal(table, column)}`.",
        code=Code.EXEMPT_WAY_GONE,
    )
