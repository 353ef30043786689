"""The copies of a tree's tables, with the columns that each of them has."""

from collections import defaultdict

from pgdrain.errors import Code, Refused
from pgdrain.rows.copies import Copy
from pgdrain.rows.family import catalog, checks
from pgdrain.store import Transaction, quoted
from pgdrain.tables.names import short_name
from pgdrain.tasks.erase.tree import Fate, Place, Step

_WHY = "An erasure must also reach the tables in which pgdrain has left rows."


def of_copies(tx: Transaction, steps: list[Step], found: list[Copy]) -> dict[int, list[Place]]:
    members = {one.oid: one for one in catalog.members(tx, [c.oid for c in found])} if found else {}
    places, grants = defaultdict(list), list[str]()
    for copy in found:
        member = members[copy.oid]
        if not (own := [step for step in steps if step.table.oid == copy.original]):
            continue
        columns = own[0].columns
        afters = {name: short_name(f"{name} (after)") for name in columns}
        afters = {name: after for name, after in afters.items() if after in member.columns}
        has = frozenset(member.columns.keys() & columns.keys())
        name = quoted(member.schema, member.name)
        others = member.columns.keys() - has - {*afters.values()}
        # Any other column of a table of `move_to` is the user's own.
        strays = tuple(sorted(others if copy.has_changes else others.intersection(copy.columns)))
        places[copy.original].append(
            Place(name, member.label, copy.oid, has, afters if copy.has_changes else None, strays)
        )
        needed = {"DELETE" if step.fate is Fate.DELETED else "UPDATE" for step in own}
        grants += checks.missing(member, "table", ", ".join(sorted(needed - {*member.privileges})))
        if not copy.has_changes:
            _require_no_rename(member, own, has)
    checks.require_none(grants, _WHY)
    return places


def _require_no_rename(copy: catalog.Member, steps: list[Step], has: frozenset[str]) -> None:
    needed = {name for step in steps for way in step.ways for name in way.reads}
    needed |= {one.column for step in steps for one in step.new_values}
    if (lacking := sorted(needed - has)) and (others := sorted(copy.columns.keys() - has)):
        raise Refused(
            f"{copy.label} has rows of {steps[0].table.label}, but no column {lacking[0]}. If "
            f"{others[0]} or another of its columns is that one, rename it. If not, add it.",
            code=Code.BAD_SUBJECT,
        )
