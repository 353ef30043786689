"""Puts staged rows back, so that each ends exactly as it was archived.

Triggers run, because they keep live counters right. What they do to these rows is then undone.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from psycopg.errors import InsufficientPrivilege

from pgdrain.control import batches
from pgdrain.engine.batches.hold_guard import Writes
from pgdrain.store import listed
from pgdrain.tasks.restore import changes, staging
from pgdrain.tasks.restore.changes import Undone
from pgdrain.tasks.restore.earlier_parents import EarlierParents
from pgdrain.tasks.restore.fates import Cause
from pgdrain.tasks.restore.inserted import Differences, Inserted
from pgdrain.tasks.restore.made_rows import MadeRows
from pgdrain.tasks.restore.staging import Part, Staged

_DROPPED = "A trigger or rule drops the row. Make it let pgdrain's role insert."
_KEPT = "A trigger or rule keeps the row from getting its old values."
_ROUNDS = 2  # A repair may set off a trigger that changes another of the rows.


@dataclass
class Inexact(Exception):
    """These rows did not end as they were archived. The caller must undo all that was put."""

    causes: dict[int, Cause]


class Putting:
    def __init__(self, staged: Staged, nodes: Collection[int], own: Writes) -> None:
        self._staged, self._tx, self._own = staged, staged.tx, own
        self._lines = {part: part.lines(nodes) for part in staged.parts}
        self._reacts = any(part.there.reacts and lines for part, lines in self._lines.items())
        self._back: dict[Part, Inserted] = {}
        self._made = MadeRows(staged, self._back, own) if self._reacts else None

    def run(self) -> Undone:
        groups = [[p for p in g if self._lines[p]] for g in self._staged.tables_in_order]
        groups = [group for group in groups if group]
        self._tx.run_with_next("SET CONSTRAINTS ALL DEFERRED")
        earlier = EarlierParents(self._staged, self._lines)
        for group in groups:
            self._insert(group)
            # Children and links need their parents' keys and values to be right.
            if self._reacts and (group is not groups[-1] or self._staged.changes):
                self._repair(self._differences(group))
        earlier.set_back(self._back.values(), self._own)
        undone = self._undo_changes()
        self._tx.run("SET CONSTRAINTS ALL IMMEDIATE")
        if self._reacts:
            self._make_exact()
        return undone

    def _insert(self, group: list[Part]) -> None:
        """Tables that refer to each other share a statement, whose keys are checked at its end."""
        each = [Inserted(self._tx, part, self._lines[part]) for part in group]
        steps = listed(f"back_{n} AS ({one.statement(self._reacts)})" for n, one in enumerate(each))
        if not self._reacts:
            self._tx.run(f"WITH {steps} SELECT")
            return
        columns = "count(*), array_agg(tableoid)::text AS relids, array_agg(ctid)::text AS ctids"
        results = " UNION ALL ".join(
            f"SELECT {n}, {columns} FROM back_{n}" for n in range(len(each))
        )
        found = self._tx.all(tuple[int, int, str, str], f"WITH {steps} {results} ORDER BY 1")
        for rows, (_, count, relids, ctids) in zip(each, found, strict=True):
            has_key = bool(rows.part.there.key)
            missing = rows.without_key() if has_key else []
            if has_key and not missing:
                pass  # A trigger may have sent them on to another table below this one.
            elif count == len(rows.lines):
                rows.follow(relids, ctids)
            elif len(missing) == len(rows.lines) - count:
                raise Inexact(dict.fromkeys(missing, Cause(None, _DROPPED)))
            else:
                batches.refuse(self._tx, _DROPPED)
            self._back[rows.part] = rows
        self._remove_made_rows()

    def _undo_changes(self) -> Undone:
        undone = Undone([], [], [])
        for part in self._staged.changes:
            lines = self._lines[part]
            while lines:  # A row without a key is found only once its later changes are undone.
                found = self._undo(part, lines)
                undone.changed.extend(found.changed)
                lines = part.lines(found.gone) if found.changed and not part.there.key else []
                undone.gone.extend([] if lines else found.gone)
        return undone

    def _undo(self, part: Part, lines: list[int]) -> Undone:
        found = changes.undo(self._tx, part, lines, part.there.name)
        self._own.updated[part.there.table.whole] += len(found.changed)
        if found.kept:
            raise Inexact(dict.fromkeys(found.kept, Cause(None, _KEPT)))
        # A row may have lost its link first, and have been deleted later.
        if (rows := self._staged.going(part.there.shape.names)) and rows in self._back:
            changes.undo(self._tx, part, part.lines(found.changed), rows.stage.name)
        return found

    def _make_exact(self) -> None:
        self._remove_made_rows()
        children_first = list(reversed(self._back))
        for _ in range(_ROUNDS):
            if not (found := self._differences(children_first)):
                return
            self._repair(found)
        if (found := self._differences(children_first)) and self._repair_unseen(found):
            found = self._differences(children_first)
        if found:
            causes = {n: _changed(part, one) for part, one in found.items() for n in one.changed}
            raise Inexact(causes)

    def _differences(self, parts: list[Part]) -> dict[Part, Differences]:
        found = {part: self._back[part].differences() for part in parts}
        if lost := [node for one in found.values() for node in one.lost]:
            raise Inexact(dict.fromkeys(lost, Cause(None, _DROPPED)))
        return {part: one for part, one in found.items() if one.changed}

    def _repair(self, found: dict[Part, Differences]) -> None:
        for part, (_, nodes, columns) in found.items():
            self._own.updated[part.there.table.whole] += self._back[part].repair(nodes, columns)
        if found:
            self._remove_made_rows()

    def _repair_unseen(self, found: dict[Part, Differences]) -> bool:
        """For a trigger that stamps every UPDATE too. False unless the role may turn it off.

        Foreign keys are then off as well, so it touches no column that one may be about.
        """
        for part, one in found.items():
            keys = (
                pair.child for key in self._staged.keys_of(part) for pair in staging.pairs_of(key)
            )
            if {*keys, *(name for key in part.there.uniques for name in key)} & {*one.columns}:
                return False
        with suppress(InsufficientPrivilege), self._tx.savepoint():
            self._tx.run("SET LOCAL session_replication_role = replica")
            self._repair(found)
            self._tx.run("SET LOCAL session_replication_role = DEFAULT")
            return True
        return False

    def _remove_made_rows(self) -> None:
        if self._made:
            self._made.remove()


def _changed(part: Part, found: Differences) -> Cause:
    skips = " ".join(f"--skip {part.there.shape.name}.{name}" for name in found.columns)
    return Cause(
        None,
        f"A trigger changes its {', '.join(found.columns)}, also when that is set right. To accept "
        f"the trigger's values, add {skips}. To keep the old ones, have a superuser run: GRANT SET "
        f"ON PARAMETER session_replication_role TO {part.there.table.role};",
    )
