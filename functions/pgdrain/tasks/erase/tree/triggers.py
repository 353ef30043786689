"""The copies that triggers may make of what an erasure takes, as far as their sources tell."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import NamedTuple

from pgdrain.rows.family import catalog, mentioned
from pgdrain.rows.family.catalog import Member
from pgdrain.store import Transaction
from pgdrain.tables import trigger_chains
from pgdrain.tables.catalog import FoundColumn, columns
from pgdrain.tables.trigger_chains import Fired
from pgdrain.tables.trigger_sources import Change
from pgdrain.tasks.erase.tree import Fate, Step, Tree

_NOT_COPIES = re.compile(r"(?i)\breturn\b[^;]*|\b(els)?if\b[^;]*?\bthen\b")
_MARKS = r"uuid|boolean|time.*|interval"
_IMPERSONAL = re.compile(rf"{_MARKS}|smallint|integer|bigint|numeric|real|double precision|date")

Taken = Mapping[int, list[str]]  # for each table, the columns that say something of the person


class Copy(NamedTuple):
    trigger: str
    into: Change | None  # None if it may insert anywhere
    is_certain: bool = False


def of_step(tx: Transaction, tree: Tree, step: Step) -> list[Copy]:
    """Those with a known table come first."""
    found = copies(tx, step.change, _taken(tree)) if step.sets_off_triggers else ()
    return sorted(found, key=lambda one: one.into is None)


def copies(tx: Transaction, change: Change, taken: Taken) -> Iterator[Copy]:
    for one in trigger_chains.follow(tx, [change]):
        own = taken.get(one.by.oid)
        if own is None and one.by.verb == "DELETE":  # A trigger deletes it with the person's rows.
            own = personal(columns(tx, one.by.oid))
        names_old = own is not None and _names(one.source, "old", own)
        if not (names_old or one.reads & taken.keys() or _may_see(one, own)):
            continue
        may_spare = "pgdrain" in one.source + one.trigger.condition
        is_sure = names_old and one.by == change and not may_spare
        for write in (write for write in one.writes if write.verb != "DELETE"):
            yield Copy(one.trigger.name, write, is_sure and write.verb == "INSERT")
        if one.by.oid not in taken and one.by.verb != "DELETE":  # It may fill in the new row.
            yield Copy(one.trigger.name, one.by)
        if one.is_opaque:
            yield Copy(one.trigger.name, None)


def unnamed(
    tx: Transaction, found: Iterable[Copy], named: Set[int]
) -> Iterator[tuple[str, Member]]:
    """Each trigger that is sure to copy into a table which the subject does not name."""
    for trigger, into, is_certain in found:
        table = trigger_chains.table_of(tx, into.oid) if into and is_certain else None
        if table and named.isdisjoint(table.lineage):
            yield trigger, catalog.members(tx, table.lineage[-1:])[0]


def personal(each: Iterable[FoundColumn]) -> list[str]:
    return [one.name for one in each if not _IMPERSONAL.fullmatch(one.bare)]


def of_the_person(each: Iterable[FoundColumn]) -> list[str]:
    """In a person's own row, a date or a number may be a birthday or a telephone's."""
    return [
        one.name
        for one in each
        if not re.fullmatch(_MARKS, one.bare)
        and not (_IMPERSONAL.fullmatch(one.bare) and one.name.lower().endswith(("id", "count")))
    ]


def _taken(tree: Tree) -> Taken:
    taken = defaultdict[int, list[str]](list)
    for step in (step for step in tree.steps if step.is_personal):
        if step.fate is not Fate.DELETED:
            names = step.overwritten
        elif step is tree.root:
            names = of_the_person(c for c in step.columns.values() if c.name not in step.key)
        else:
            names = personal(step.columns.values())
        for oid in {*step.table.tree, *step.table.heirs}:
            taken[oid] += names
    return dict(taken)


def _may_see(fired: Fired, own: list[str] | None) -> bool:
    """Whether it can get at those columns of its row without naming OLD."""
    if own is None:
        return False
    left = [name for name in own if name not in fired.by.columns and fired.by.verb != "DELETE"]
    names_new = bool(left) and _names(fired.source, "new", left)
    return names_new or fired.trigger.has_old_table or fired.is_opaque


def _names(source: str, row: str, own: list[str]) -> bool:
    """Whether it names the whole of OLD or NEW, or one of these columns there."""
    column = r"""\s*\.\s*"?(\w+)|\s*\)\s*->>\s*'(\w+)'"""
    uses = re.findall(rf"(?i)\b{row}\b(?:{column})?", _NOT_COPIES.sub("", source))
    return any(not name or mentioned(own, name) for name in map("".join, uses))
