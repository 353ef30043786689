"""Tells which of today's tables the rows of an archive were of, and refuses where it cannot."""

from functools import cache

from pgdrain.errors import Code, Refused
from pgdrain.rows.shapes import Shape
from pgdrain.store import Database, listed, quoted
from pgdrain.tables import catalog, likely, names
from pgdrain.tasks.erase.tree import PERSON, Fate, Step, Tree


class Unplaced(Refused):
    """Its cure may be a new link to rows of the person, so those must not go before it."""


class ArchivedTables:
    def __init__(self, db: Database, tree: Tree) -> None:
        self._db, self._tree = db, tree
        self.oid_of = cache(self._look_up)

    def steps(self, shape: Shape) -> list[Step]:
        return self._tree.of_table(self.oid_of(shape))

    def matters(self, shape: Shape) -> bool:
        return bool(self.steps(shape)) or self._is_lost(shape)

    def require_placed(self, shape: Shape) -> None:
        if self._is_lost(shape):
            columns = listed(f"{quoted(one.name)} {one.type}" for one in shape.columns)
            raise Unplaced(
                f"It has rows of {shape.label}, which has been dropped. If they are to stay, put "
                "that name in `ignore`. If not, create the table again, empty, and name it in the "
                "subject:",
                code=Code.BAD_ARCHIVE,
                sql=f"CREATE TABLE {quoted(*shape.names)} ({columns});",
            )

    def require_a_way(self, shape: Shape, has: frozenset[str]) -> None:
        """`has` are the columns of today's table that the archive has."""
        steps = [one for one in self.steps(shape) if one.fate is not Fate.UNLINKED]
        lacking = [self.needed(step) - has for step in steps]
        is_found = any(has.issuperset(way.reads) for step in steps for way in step.ways)
        if any(lacking) and not (is_found or shape.changed):
            table, column = steps[0].table, min(name for some in lacking for name in some)
            raise Unplaced(
                f"Its rows of {table.label} are older than the column {column}. If another column "
                "says whose they are, add an entry with an `on` for that. If they are nobody's, "
                "add this to the subject:",
                code=Code.BAD_ARCHIVE,
                sql=f'added_later = ["{table.name}.{column}"]',
            )

    def needed(self, step: Step) -> set[str]:
        """The columns without which it cannot tell whose a row is."""
        read = {name for way in step.ways for name in way.reads}
        return {name for name in read if (step.table.oid, name) not in self._tree.added_later}

    def _is_lost(self, shape: Shape) -> bool:
        """Whether its table is gone, and its rows look as if they refer to the person's."""
        spellings = {one for name in self._tree.ignored for one in names.table_spellings(name)}
        if self.oid_of(shape) or spellings & {shape.names, (None, shape.name)}:
            return False
        going = [s.table for s in self._tree.steps if s.fate is Fate.DELETED or s.name == PERSON]
        telling = {name for table in going for name in likely.names_for(table.name)}
        telling |= {
            name
            for s in self._tree.steps
            for way in s.ways
            for name in way.reads
            if name.endswith("_id")
        }
        parents = {(one.schema, one.name) for one in shape.parents}
        is_near = shape.schema in {step.table.schema for step in self._tree.steps}
        return any((t.schema, t.name) in parents for t in going) or (
            is_near and any(one.name in telling for one in shape.columns)
        )

    def _look_up(self, shape: Shape) -> int:
        """0 if it has been dropped. A dump gives other oids, so the columns must be alike too."""
        with self._db.transaction(read_only=True) as tx:
            named = catalog.find_table(tx, *shape.names)
            by_name = named.whole if named and named.kind in "rp" else 0
            if by_name == shape.oid:
                return by_name
            now = {(one.number, one.name) for one in catalog.columns(tx, shape.oid)}
        is_alike = 2 * sum((c.number, c.name) in now for c in shape.columns) >= len(shape.columns)
        is_ours = any(step.table.schema == shape.schema for step in self._tree.of_table(shape.oid))
        return shape.oid if is_alike and (is_ours or not by_name) else by_name
