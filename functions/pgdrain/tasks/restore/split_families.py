"""The parts of a split family lie in other batches than their parent, which comes back first.

So a restore remembers each parent whose children must not simply follow the record.
"""

from collections.abc import Collection

from pgdrain.store import listed, literal, quoted
from pgdrain.tasks.restore.fates import Earlier, Fates
from pgdrain.tasks.restore.staging import Staged

_KEPT = "pgdrain.restored_parents"


def nothing() -> Earlier:
    return Earlier(set(), set(), set(), set())


def look_back(staged: Staged, run_id: int, into: str | None) -> Earlier:
    found = nothing()
    by_fate = {"put": found.put, "same": found.same, "blocked": found.blocked}
    tables = staged.tx.all(str, f"SELECT DISTINCT label FROM {_KEPT} WHERE run_id = {run_id}")
    for child in staged.parts:
        for way in staged.ways(child):
            for table in (one for one in tables if _is_for(one, way.parent, into)):
                rows = staged.tx.all(
                    tuple[int, str, bool],
                    f"SELECT {child.node(way.child_alias)} AS node, pgdrain_fate, pgdrain_asked_for"
                    f" FROM {child.stage.name} {way.child_alias} JOIN ("
                    " SELECT back.*, fate AS pgdrain_fate, is_asked_for AS pgdrain_asked_for"
                    f" FROM {_KEPT}, jsonb_populate_record(NULL::{table}, parent) back"
                    f" WHERE (run_id, label) = ({run_id}, {literal(table)}) OFFSET 0)"
                    f" {way.parent_alias} ON {way.condition}",
                )
                for node, fate, is_asked_for in rows:
                    by_fate.get(fate, set()).add(node)
                    found.asked_for.update([node] * is_asked_for)
    return found


def _is_for(table: str, names: tuple[str, str], into: str | None) -> bool:
    homes = [(into, names[1]), (into, ".".join(names))] if into else [names]
    return any(table == quoted(*one) for one in homes)


def forget_replaced(staged: Staged, run_id: int) -> None:
    """A row with a remembered key is an older owner of that key. What follows belongs to it."""
    for part in staged.rows:
        if part.there.shape.is_own and (key := part.there.live(part.there.shape.key)):
            kept = listed(f"parent -> {literal(name)}" for name in key)
            own = listed(f"to_jsonb({quoted(name)})" for name in key)
            staged.tx.run(
                f"DELETE FROM {_KEPT}"
                f" WHERE (run_id, label) = ({run_id}, {literal(part.there.name)})"
                f" AND ({kept}) IN (SELECT {own} FROM {part.stage.name})"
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
        for fate, nodes in kinds.items():
            if lines := part.lines(nodes & fates.wanted):
                staged.tx.run(
                    f"INSERT INTO {_KEPT} SELECT {run_id}, {literal(part.there.name)},"
                    f" to_jsonb(staged.*), '{fate}', {part.stage.only(part.lines(asked_for))}"
                    f" FROM {part.stage.name} staged WHERE {part.stage.only(lines)}"
                )
