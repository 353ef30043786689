"""Where the old form of the rows goes, in the transaction that takes them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

from pgdrain.config import Limits, Policy
from pgdrain.control import batches
from pgdrain.rows.shapes import Partition, Shape
from pgdrain.rows.table import Table
from pgdrain.store import Database, Transaction, listed, literal, quoted

# A cast of these to text gives what COPY would write. That of a boolean, for one, does not.
_CASTS_AS_COPY_WRITES = (
    *("smallint", "integer", "bigint", "numeric", "text", "character varying", "uuid", "jsonb"),
    *("date", "timestamp with time zone", "timestamp without time zone"),
)


class OldRows(NamedTuple):
    """Some rows of one table, as COPY writes them."""

    shape: Shape
    rows: int
    csv: bytes


class Taken(NamedTuple):
    """The same within a statement."""

    member: int  # of the family
    shape: Shape
    rows: str  # the name of a WITH query, which has the shape's fields


class Sink(ABC):
    """As it stands, its statement returns the rows, and the worker passes them to `keep`."""

    key: ClassVar[str]  # of the policy, for messages
    in_server: ClassVar[bool] = False  # Its statement does it all, and returns only the counts.

    def __init__(self, run_id: int) -> None:
        self.run_id = run_id

    @classmethod
    @abstractmethod
    def is_for(cls, policy: Policy) -> bool: ...

    def keep(self, tx: Transaction, arriving: Iterator[OldRows]) -> None:
        """It must read them to their end before it uses the transaction."""
        raise NotImplementedError

    def keep_table(self, tx: Transaction, table: Table, was: Partition) -> None:
        """Takes over a partition that has been detached, and drops it when it has its rows."""
        raise NotImplementedError

    def note_part(self, tx: Transaction, table: Table, root: str) -> None:  # noqa: B027
        """Follows each part of a split family, and its end. `root` picks the family's own row."""

    @contextmanager
    def watching(self, tx: Transaction, table: Table) -> Iterator[None]:
        """Around the statement and its triggers, for a table that `needs_a_look`."""
        yield

    def before_batch(self, db: Database, limits: Limits) -> str | None:
        """Called outside any transaction. It may say why the run must wait."""
        return None

    def ending(self, table: Table, taken: list[Taken], counts: str) -> tuple[list[str], str]:
        """The statement's last WITH queries, and its SELECT. `counts` is a query that must run.

        The first row has only the counts. Each other starts with its place in `Table.old_forms`,
        and is filled up with NULL to the width of the widest.
        """
        forms = table.old_forms
        width = max(len(shape.fields) for shape in forms)

        def row(first: str, values: list[str]) -> str:
            return f"SELECT {listed([first, *values, *['NULL'] * (width - len(values))])}"

        def values(shape: Shape) -> list[str]:
            return [_as_copy_writes(f"gone.{quoted(one.name)}", one.type) for one in shape.fields]

        rows = (
            f"{row(literal(str(forms.index(one.shape))), values(one.shape))} FROM {one.rows} gone"
            for one in taken
        )
        first = f"SELECT ({counts})::text{', NULL::text' * width}"
        return [], "\nUNION ALL ".join([first, *rows])


def _as_copy_writes(value: str, kind: str) -> str:
    if kind in _CASTS_AS_COPY_WRITES:
        return f'{value}::text COLLATE "C"'
    return (
        f'CASE pg_catalog.num_nulls({value}) WHEN 0 THEN pg_catalog.concat({value}) END COLLATE "C"'
    )


class MoveTo(Sink):
    """Inserts the rows into the tables of another schema."""

    key, in_server = "move_to", True

    @classmethod
    def is_for(cls, policy: Policy) -> bool:
        return bool(policy.move_to)

    @contextmanager
    def watching(self, tx: Transaction, table: Table) -> Iterator[None]:
        """The statement itself cannot see what a trigger does after the INSERT."""
        if not table.moves_to_triggers:
            yield
            return
        oids = [oid for one in table.moves.values() for oid in one.tree]
        before = {one.oid: (one.deleted, one.updated) for one in batches.writes(tx, oids)}
        yield
        for one in batches.writes(tx, oids):
            if not one.is_counted or (one.deleted, one.updated) != before.get(one.oid):
                batches.refuse(
                    tx, f"A trigger in {table.target.move_to} would drop or change a row."
                )

    def ending(self, table: Table, taken: list[Taken], counts: str) -> tuple[list[str], str]:
        steps, checked = [], f"({counts})"
        for n, one in enumerate(taken):
            move, moved = table.moves[one.member], f"pgdrain_moved_{n}"
            names = listed(map(quoted, move.columns))
            returned = f" RETURNING {names}" * move.has_triggers
            steps.append(
                f"{moved} AS (INSERT INTO {move.name} ({names}) OVERRIDING SYSTEM VALUE"
                f" SELECT {names} FROM {one.rows}{returned})"
            )
            if move.has_triggers:
                each = f"SELECT ROW({names})::text FROM"
                said = literal(f"A trigger on {move.name} would drop or change the row.")
                lost = f"{each} {one.rows} EXCEPT ALL {each} {moved}"
                checked = f"pgdrain.unless({checked}, CASE WHEN EXISTS ({lost}) THEN {said} END)"
        return steps, f"SELECT {checked}"
