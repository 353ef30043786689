"""Puts staged rows back, so that each ends exactly as it was archived.

Triggers run, because they keep live counters right. What they do to these rows is then undone.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from psycopg.errors import InsufficientPrivilege, QueryCanceled

from pgdrain.control import batches
from pgdrain.engine.batches.hold_guard import Writes
from pgdrain.store import listed
from pgdrain.tasks.restore import changes, staging
from pgdrain.tasks.restore.changes import Undone
from pgdrain.tasks.restore.destination import OR_INTO, CannotRestore
from pgdrain.tasks.restore.earlier_parents import EarlierParents
from pgdrain.tasks.restore.fates import Cause
from pgdrain.tasks.restore.inserted import Differences, Inserted
from pgdrain.tasks.restore.made_rows import MadeRows
from pgdrain.tasks.restore.staging import Part, Staged
from pgdrain.tasks.restore.trigger_writes import Counts, Lessons, TriggerWrites

_DROPPED = "A trigger or rule drops the row. Make it let pgdrain's role insert."
_KEPT = "A trigger or rule keeps the row from getting its old values."
_ROUNDS = 2  # A repair may set off a trigger that changes another of the rows.


@dataclass
class Inexact(Exception):
    """These rows did not end as they were archived. The caller must undo all that was put."""

    causes: dict[int, Cause]


class OthersChanged(Exception):
    """Triggers changed rows that nothing links to these. The caller must undo that, and retry."""


class Putting:
    def __init__(
        self,
        staged: Staged,
        nodes: Collection[int],
        own: Writes,
        lessons: Lessons,
        near: dict[Part, str],
    ) -> None:
        """It adds to `near` the keys of the rows for which it raises `OthersChanged`."""
        self._staged, self._tx, self._own = staged, staged.tx, own
        self._lessons, self._near = lessons, near
        self._lines = {part: part.lines(nodes) for part in staged.parts}
        self._back: dict[Part, Inserted] = {}
        reacts = any(part.there.reacts and lines for part, lines in self._lines.items())
        self._triggers = TriggerWrites(staged, own, lessons) if reacts else None

    def run(self) -> Undone:
        groups = [[p for p in g if self._lines[p]] for g in self._staged.tables_in_order]
        groups = [group for group in groups if group]
        self._tx.run_with_next("SET CONSTRAINTS ALL DEFERRED")
        earlier = EarlierParents(self._staged, self._lines, self._near)
        for group in groups:
            self._insert([Inserted(self._tx, part, self._lines[part]) for part in group])
            # Children and links need their parents' keys and values to be right.
            if self._triggers and (group is not groups[-1] or self._staged.changes):
                self._repair(_columns(self._differences(group)))
        if self._triggers:
            earlier.set_back(self._back.values(), self._own)
            self._triggers.mark()
        undone = self._undo_changes()
        self._tx.run("SET CONSTRAINTS ALL IMMEDIATE")
        if self._triggers:
            self._make_exact()
        return undone

    def _insert(self, group: list[Inserted]) -> None:
        """Tables that refer to each other share a statement, whose keys are checked at its end."""
        steps = (
            f"back_{n} AS ({one.statement(bool(self._triggers))})" for n, one in enumerate(group)
        )
        if not self._triggers:
            self._tx.run(f"WITH {listed(steps)} SELECT")
            return
        if group[0].part.there.has_rule and not group[1:]:  # Postgres allows none within WITH.
            each = self._tx.all(tuple[int, str], group[0].statement(returns_places=True))
            arrays = ("{" + listed(f'"{one[n]}"' for one in each) + "}" for n in (0, 1))
            found = [(0, len(each), next(arrays), next(arrays))]
        else:
            columns = (
                "count(*), array_agg(tableoid)::text AS relids, array_agg(ctid)::text AS ctids"
            )
            results = " UNION ALL ".join(
                f"SELECT {n}, {columns} FROM back_{n}" for n in range(len(group))
            )
            found = self._tx.all(
                tuple[int, int, str, str], f"WITH {listed(steps)} {results} ORDER BY 1"
            )
        for rows, (_, count, relids, ctids) in zip(group, found, strict=True):
            self._locate(rows, count, relids, ctids)
            self._triggers.own_inserts[rows.part.there.table.whole] += count
        counts = self._triggers.counts()
        for rows, (_, _, relids, ctids) in zip(group, found, strict=True):
            self._look_for_others(rows, counts.updated[rows.part.there.table.whole], relids, ctids)
        self._remove_made_rows(counts)

    def _locate(self, rows: Inserted, count: int, relids: str, ctids: str) -> None:
        missing = rows.without_key() if rows.part.there.key else None
        if missing != [] and count == len(rows.lines):
            rows.follow(relids, ctids)
        elif missing and len(missing) == len(rows.lines) - count:
            raise Inexact(dict.fromkeys(missing, Cause(None, _DROPPED)))
        elif missing != []:
            batches.refuse(self._tx, _DROPPED)
        self._back[rows.part] = rows

    def _look_for_others(self, rows: Inserted, updates: int, relids: str, ctids: str) -> None:
        """For a trigger that changes other rows of its own table, as one for `is_latest` does."""
        part, table = rows.part, rows.part.there.table
        if (
            not (updates and part.there.key)
            or part in self._near
            or table.oid in self._lessons.too_large
        ):
            return
        try:
            keys = rows.others_changed(updates, relids or "{}", ctids or "{}")
        except QueryCanceled:
            if not any(key.referenced == table.whole for key in self._staged.keys_of(part)):
                raise CannotRestore(
                    f"A trigger changes other rows of {table.label} when one is inserted, and the "
                    "table is too large for pgdrain to find them. Make the trigger let pgdrain's "
                    f"role pass, or {OR_INTO}."
                ) from None
            self._lessons.too_large.add(table.oid)  # Its foreign key leads to the likeliest ones.
            return
        if keys:
            self._near[part] = keys
            raise OthersChanged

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
        found = changes.undo(self._tx, part, lines, part.there.only)
        self._own.updated[part.there.table.whole] += len(found.changed)
        if found.kept:
            raise Inexact(dict.fromkeys(found.kept, Cause(None, _KEPT)))
        # A row may have lost its link first, and have been deleted later.
        if (rows := self._staged.going(part.there.shape.names)) and rows in self._back:
            changes.undo(self._tx, part, part.lines(found.changed), rows.stage.name)
        return found

    def _make_exact(self) -> None:
        self._remove_made_rows()
        children_first, stamped = list(reversed(self._back)), self._lessons.stamped
        self._repair({p: stamped[p.there.name] for p in children_first if p.there.name in stamped})
        for _ in range(_ROUNDS):
            if not (found := self._differences(children_first)):
                return
            stamped |= {part.there.name: one.columns for part, one in found.items()}
            self._repair(_columns(found))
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

    def _repair(self, wrong: dict[Part, list[str]]) -> None:
        for part, columns in wrong.items():
            self._own.updated[part.there.table.whole] += self._back[part].repair(columns)
        if wrong:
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
            self._repair(_columns(found))
            self._tx.run("SET LOCAL session_replication_role = DEFAULT")
            return True
        return False

    def _remove_made_rows(self, counts: Counts | None = None) -> None:
        if by := self._triggers:
            MadeRows(self._staged, self._back, self._own, by).remove(counts or by.counts())
            by.mark()


def _columns(found: dict[Part, Differences]) -> dict[Part, list[str]]:
    return {part: one.columns for part, one in found.items()}


def _changed(part: Part, found: Differences) -> Cause:
    skips = " ".join(f"--skip {part.there.shape.name}.{name}" for name in found.columns)
    return Cause(
        None,
        f"A trigger overwrites its {', '.join(found.columns)} on every INSERT and UPDATE. To "
        f"accept that, add {skips}. To keep the old values, have a superuser run: GRANT SET ON "
        f"PARAMETER session_replication_role TO {part.there.table.role};",
    )
