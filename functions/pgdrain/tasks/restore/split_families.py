"""The parts of a split family lie in other batches than their parent, which comes back first.

So a restore remembers each parent whose children must not simply follow the record.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from pgdrain.archive.stage import as_json, from_json
from pgdrain.store import listed, literal, quoted
from pgdrain.tables import catalog
from pgdrain.tables.names import short_name
from pgdrain.tasks.restore.fates import Earlier, Fates
from pgdrain.tasks.restore.staging import Staged

_KEPT = "pgdrain.restored_parents"


def look_back(staged: Staged, run_id: int, into: str | None) -> Earlier:
    found = Earlier(set(), set(), set(), set())
    by_fate = {"put": found.put, "same": found.same, "blocked": found.blocked}
    tables = staged.tx.all(str, f"SELECT DISTINCT label FROM {_KEPT} WHERE run_id = {run_id}")
    for child in staged.parts:
        for way in staged.ways(child):
            for table in (one for one in _tables(staged, way.parent, into) if one.name in tables):
                back = from_json("jsonb_build_array(kept.parent)", "back", table.columns)
                parents = (
                    "SELECT back.*, kept.fate AS pgdrain_fate, kept.is_asked_for AS pgdrain_asked"
                    f" FROM {_KEPT} kept, {back}"
                    f" WHERE (kept.run_id, kept.label) = ({run_id}, {literal(table.name)}) OFFSET 0"
                )
                rows = staged.tx.all(
                    tuple[int, str, bool],
                    f"SELECT {child.node(way.child_alias)} AS node, pgdrain_fate, pgdrain_asked"
                    f" FROM {child.stage.name} {way.child_alias}"
                    f" JOIN ({parents}) {way.parent_alias} ON {way.condition}",
                )
                for node, fate, is_asked_for in rows:
                    by_fate.get(fate, set()).add(node)
                    found.asked_for.update([node] * is_asked_for)
    return found


class _Table(NamedTuple):
    name: str  # as SQL
    columns: list[catalog.FoundColumn]


def _tables(staged: Staged, names: tuple[str, str], into: str | None) -> Iterator[_Table]:
    """Those that the rows of an archived table may have gone back into."""
    for one in [(into, names[1]), (into, short_name(".".join(names)))] if into else [names]:
        if found := catalog.find_table(staged.tx, *one):
            yield _Table(quoted(*one), catalog.columns(staged.tx, found.oid))


def forget_replaced(staged: Staged, run_id: int) -> None:
    """A row with a remembered key is an older owner of that key. What follows belongs to it."""
    for part in staged.rows:
        if part.there.shape.is_own and (key := part.there.live(part.there.shape.key)):
            kept = listed(f"parent -> {literal(name)}" for name in key)
            own = listed(f"to_jsonb(staged.{quoted(name)})" for name in key)
            staged.tx.run(
                f"DELETE FROM {_KEPT}"
                f" WHERE (run_id, label) = ({run_id}, {literal(part.there.name)})"
                f" AND ({kept}) IN (SELECT {own} FROM {part.stage.name} staged)"
            )


def remember(
    staged: Staged, run_id: int, fates: Fates, asked_for: Collection[int], recorded: set[int]
) -> None:
    kinds = {
        "put": fates.put & {*asked_for, *recorded},
        "same": fates.same,
        "blocked": set(fates.blocked),
        "known": {*asked_for} - fates.put - fates.same - fates.blocked.keys(),
    }
    for part in (part for part in staged.parts if not part.there.shape.changed):
        # A foreign key refers to none of these, and jsonb cannot hold every value of theirs.
        names = [
            c.name for c in part.there.fit.columns.values() if c.bare not in ("json", "json[]")
        ]
        is_asked_for = part.stage.only(part.lines(asked_for))
        for fate, nodes in kinds.items():
            if lines := part.lines(nodes & fates.wanted):
                staged.tx.run(
                    f"INSERT INTO {_KEPT} SELECT {run_id}, {literal(part.there.name)},"
                    f" {as_json('staged', names)}, '{fate}', {is_asked_for}"
                    f" FROM {part.stage.name} staged WHERE {part.stage.only(lines)}"
                )
