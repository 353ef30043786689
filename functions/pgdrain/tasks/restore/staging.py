"""Puts some batches of one segment back, in the caller's transaction.

The rows go into temporary tables, where those to leave out are marked. One statement then inserts
the rest into every table, so that foreign keys are checked only at its end, as for a cycle.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from pgdrain.archive import files
from pgdrain.archive.manifest import Table
from pgdrain.store import Transaction, enclosed, literal, quoted
from pgdrain.tasks.restore import restores
from pgdrain.tasks.restore.destination import Destination
from pgdrain.tasks.restore.plan import LEFT_OUT, PRESENT, RESTORED, Restore, found_key

# Each staged row has three marks. `same` is for a skipped row that is in the table, unchanged.
_WANTED, _SKIPPED, _SAME = _MARKS = "pgdrain_wanted", "pgdrain_skipped", "pgdrain_same"


@dataclass(frozen=True)
class Part:
    """One table's rows."""

    table: Table
    destination: Destination
    copy: IO[bytes]  # of its file
    members: list[files.Member]
    place: int
    is_back: bool  # It has no key, and an earlier restore has put these rows back.

    @property
    def stage(self) -> str:
        return f"pg_temp.pgdrain_{self.place}"

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.table.columns]

    def declared(self, column: str, *, bare: bool = False) -> str:
        """A `bare` type has no length, to which a cast would silently cut a value."""
        found = self.destination.columns.get(column)
        return "text" if not found else found.type if bare else found.declared


def can_copy_straight(parts: list[Part], restore: Restore) -> bool:
    """That is much quicker. It fails if a row is present, and the caller then stages them."""
    needs_no_order = restore.into is not None or len(parts) == 1
    has_all = all(part.destination.inserted(part.table) == part.names for part in parts)
    must_look = any(part.is_back or not part.destination.rejects_twins for part in parts)
    return needs_no_order and has_all and not (restore.keys or must_look)


def copy_straight(tx: Transaction, parts: list[Part]) -> Counter[str]:
    for part in parts:
        part.destination.require_columns(part.table)
    return _added((_count_name(part), _copy(tx, part, part.destination.name)) for part in parts)


class Staged:
    def __init__(self, tx: Transaction, parts: list[Part], restore: Restore, run_id: int) -> None:
        self._tx, self._parts, self._restore, self._run_id = tx, parts, restore, run_id
        self._own = [part for part in parts if part.table.is_own]

    def load(self, may_be_split: bool, has_parts: bool) -> Counter[str]:
        """With `has_parts`, some of these rows belong to a parent that came in an earlier call."""
        counts = Counter[str]()
        for part in self._own:
            self._stage(part)
            counts += self._want_keys(part) if self._restore.keys else Counter()
        goes_on = has_parts and restores.has_parents(self._tx, self._run_id)
        if self._restore.keys and not (counts or goes_on):
            return counts
        children = [part for part in self._parts if not part.table.is_own]
        for part in self._parts:
            part.destination.require_columns(part.table)
        for part in children:
            self._stage(part)
        counts[PRESENT] = sum(map(self._skip_present, self._own))
        if self._restore.keys:
            self._spread(_WANTED, lambda child: _WANTED, goes_on)
        if sum(map(self._skip_present, children)) or counts[PRESENT] or goes_on:
            self._spread(_SKIPPED, _passes_on_a_skip, goes_on)
        if may_be_split:
            self._remember_parents()
        return counts + self._insert()

    def _stage(self, part: Part) -> None:
        columns = [f"{quoted(name)} {part.declared(name)}" for name in part.names]
        marks = {_WANTED: not self._restore.keys, _SKIPPED: False, _SAME: False}
        columns += [f"{mark} boolean DEFAULT {default}" for mark, default in marks.items()]
        self._tx.run(f"DROP TABLE IF EXISTS {part.stage}")
        self._tx.run(f"CREATE TABLE {part.stage} ({', '.join(columns)}) ON COMMIT DROP")
        _copy(self._tx, part, part.stage)

    def _want_keys(self, part: Part) -> Counter[str]:
        key = part.table.key
        given = [(n, one) for n, one in enumerate(self._restore.keys) if len(one) == len(key)]
        if not given:
            return Counter()
        rows = ", ".join(f"({', '.join(map(literal, [n, *one]))})" for n, one in given)
        same = " AND ".join(
            f"staged.{quoted(name)} = given.column{n}::{part.declared(name, bare=True)}"
            for n, name in enumerate(key, 2)
        )
        wanting = (
            f"UPDATE {part.stage} staged SET pgdrain_wanted = true FROM (VALUES {rows}) given"
            f" WHERE {same} RETURNING given.column1"
        )
        return Counter(map(found_key, self._tx.all(int, wanting)))

    def _skip_present(self, part: Part) -> int:
        there = part.destination
        table = ("ONLY " if there.table.kind == "r" else "") + there.name

        def is_there(key: Sequence[str], more: str = "") -> str:
            same = " AND ".join(f"there.{quoted(name)} = staged.{quoted(name)}" for name in key)
            return f"EXISTS (SELECT FROM {table} there WHERE {same}{more} OFFSET 0)"

        def whole(alias: str) -> str:
            values = (f"{alias}.{quoted(name)}" for name in there.inserted(part.table))
            return f"ROW({', '.join(values)})::text"

        keys = there.keys or [list(part.table.key)] * bool(self._restore.keys and part.table.key)
        present = "true" if part.is_back else " OR ".join(map(is_there, keys)) or "false"
        is_same = is_there(keys[0], f" AND {whole('there')} = {whole('staged')}") if keys else False
        skip = f"UPDATE {part.stage} staged SET {_SKIPPED} = true, {_SAME} = {is_same}"
        return self._tx.run(f"{skip} WHERE {_WANTED} AND ({present})")

    def _spread(self, mark: str, of_parents: Callable[[Part], str], from_earlier: bool) -> None:
        """Marks the children of the rows for which `of_parents` is true, to any depth."""
        updates = []
        for child, names, alias, condition in self._links():
            parents = [part.stage for part in self._parts if part.table.names == names]
            parents += [self._earlier_parents(names)] if from_earlier else []
            updates += [
                f"UPDATE {child.stage} {quoted(child.table.name)} SET {mark} = true"
                f" WHERE NOT {mark} AND EXISTS (SELECT FROM (SELECT * FROM {rows} marked"
                f" WHERE {of_parents(child)}) {alias} WHERE {condition})"
                for rows in parents
            ]
        while sum(map(self._tx.run, updates)):
            pass

    def _links(self) -> Iterator[tuple[Part, tuple[str, str], str, str]]:
        """Each child, its parent's names and alias, and the condition that joins them."""
        for child in self._parts:
            own = quoted(child.table.name)
            for parent in child.table.parents:
                pairs = zip(parent.columns, parent.parent_columns, strict=True)
                same = (f"{own}.{quoted(a)} = pgdrain_parent.{quoted(b)}" for a, b in pairs)
                yield child, (parent.schema, parent.name), "pgdrain_parent", " AND ".join(same)
            for join in self._restore.joins:
                if join.table == child.table.names:
                    yield child, join.parent, quoted(join.parent[1]), enclosed(join.on)

    def _remember_parents(self) -> None:
        marked = _WANTED if self._restore.keys else _SKIPPED
        for part in self._parts:
            self._tx.run(
                f"INSERT INTO pgdrain.restored_parents SELECT {self._run_id},"
                f" {literal(part.destination.name)}, to_jsonb(staged.*) FROM {part.stage} staged"
                f" WHERE {marked}"
            )

    def _earlier_parents(self, names: tuple[str, str]) -> str:
        table = quoted(self._restore.into or names[0], names[1])
        marks = ", ".join(f"(kept.parent -> '{mark}')::boolean AS {mark}" for mark in _MARKS)
        return (
            f"(SELECT back.*, {marks} FROM pgdrain.restored_parents kept,"
            f" jsonb_populate_record(NULL::{table}, kept.parent) back"
            f" WHERE (kept.run_id, kept.label) = ({self._run_id}, {literal(table)}))"
        )

    def _insert(self) -> Counter[str]:
        steps, queries = [], {}
        for part in self._parts:
            names = ", ".join(map(quoted, part.destination.inserted(part.table)))
            wanted = f"FROM {part.stage} WHERE {_WANTED}"
            steps.append(
                f"back_{part.place} AS (INSERT INTO {part.destination.name} ({names}) OVERRIDING"
                f" SYSTEM VALUE SELECT {names} {wanted} AND NOT {_SKIPPED} RETURNING 1)"
            )
            queries[f"(SELECT count(*) FROM back_{part.place})"] = _count_name(part)
            if not part.table.is_own:
                queries[f"(SELECT count(*) {wanted} AND {_SKIPPED})"] = LEFT_OUT + part.table.label
        query = f"WITH {', '.join(steps)} SELECT ARRAY[{', '.join(queries)}]"
        return _added(zip(queries.values(), self._tx.one(list[int], query) or [], strict=True))


def _copy(tx: Transaction, part: Part, table: str) -> int:
    has_header = bool(part.members) and part.members[0].start == 0
    names, cursor = ", ".join(map(quoted, part.names)), tx.connection.cursor()
    with cursor.copy(
        f"COPY {table} ({names}) FROM STDIN (FORMAT csv, HEADER {has_header})"
    ) as copy:
        for piece in files.text_of(part.copy, part.members):
            copy.write(piece)
    return cursor.rowcount


def _passes_on_a_skip(child: Part) -> str:
    """Another row that has taken a key does not inherit the children.

    The same row does get those that it lacks, if they have a key to tell that by.
    """
    has_key = child.destination.has_key(child.table)
    return f"{_SKIPPED} AND NOT {_SAME}" if has_key else _SKIPPED


def _count_name(part: Part) -> str:
    return RESTORED if part.table.is_own else part.table.label


def _added(counts: Iterable[tuple[str, int]]) -> Counter[str]:
    return sum((Counter({name: rows}) for name, rows in counts), Counter[str]())
