"""One table that holds rows, as it stands in this transaction, and the way to its rows."""

from dataclasses import dataclass, field
from functools import cached_property

from pgdrain.errors import Code, Refused
from pgdrain.monitoring import views
from pgdrain.rows import expressions, moves, shapes
from pgdrain.rows.family import Family, checks, loading
from pgdrain.rows.filters import Candidates
from pgdrain.rows.holds import bearing
from pgdrain.rows.keys import Named
from pgdrain.rows.moves import Move
from pgdrain.rows.selection import Selection
from pgdrain.rows.shapes import Change, Shape
from pgdrain.rows.target import Target
from pgdrain.store import Transaction, quoted
from pgdrain.tables import catalog

MOST_COLUMNS = 1599  # Postgres allows 1,600, and a restore adds one that numbers the rows.


@dataclass(frozen=True)
class Table:
    selection: Selection
    oid: int
    names: tuple[str, str]  # its schema's and its own
    filenode: int = 0
    may_read: bool = True
    # For each NOT NULL column, a text that changes if the name comes to mean another column, type
    # or collation.
    identities: dict[str, str] = field(default_factory=dict)
    triggers: int = 0  # and rules, that the action runs. Foreign keys are triggers too.
    may_keep_rows: bool = False  # a trigger or rule can spare a row without an error
    toasted: tuple[str, ...] = ()  # the columns that can be large, if it has over 1 MB in TOAST
    # A partition is normally named directly. Where that would skip its parent's grants, statement
    # triggers, rules or row security, statements name the parent, and this condition picks it.
    bounds: str | None = None
    family: Family = field(default_factory=Family)
    holds: bearing.Holds = field(default_factory=bearing.Holds)
    # These three are for the policy's sink, and the first two are by member.
    shapes: dict[int, Shape] = field(default_factory=dict)
    moves: dict[int, Move] = field(default_factory=dict)
    changes: tuple[Change, ...] = ()

    @property
    def name(self) -> str:
        return quoted(*self.names)

    @property
    def old_forms(self) -> list[Shape]:
        """Of all that a batch gives to its sink: the rows that go, and then those that change."""
        going = () if self.target.scrub else self.shapes.values()
        return [*going, *(one.shape for one in self.changes)]

    @property
    def is_plain(self) -> bool:
        """Whether its name is all that a batch needs to know."""
        has_more = self.triggers or self.toasted or self.family.links or self.shapes
        return not (has_more or self.holds.reaches or self.holds.above) and self.bounds is None

    @property
    def has_triggers(self) -> bool:
        """Whether a batch can set any off, here or in the family."""
        return bool(self.triggers or self.family.links or self.moves)

    @property
    def moves_to_triggers(self) -> bool:
        """Whether a table of `move_to` has a trigger or a rule."""
        return any(one.has_triggers for one in self.moves.values())

    @property
    def needs_a_look(self) -> bool:
        """Whether the worker must see what a batch's triggers have done, before it commits."""
        reacts = self.may_keep_rows or self.moves_to_triggers
        return reacts or self.holds.may_be_written or bool(self.family.refillable)

    @property
    def may_write_anywhere(self) -> bool:
        """Whether a batch sets off a trigger or rule that could reach a held row."""
        return self.holds.may_be_written or (self.moves_to_triggers and bool(self.holds.own))

    @cached_property
    def exempt(self) -> str | None:
        """True for the rows that an exemption keeps, if any bears on this table."""
        return self.holds.condition(self.family, self.oid, quoted(self.target.name))

    @cached_property
    def row_tests(self) -> tuple[str, ...]:
        """The filters and exemptions that judge each row alone."""
        return *self.selection.narrowing(), *([f"NOT ({self.exempt})"] if self.exempt else [])

    @cached_property
    def _old(self) -> str:
        return self.selection.old()

    def expired(self, condition: str) -> str:
        """Of the rows that meet the condition, those that may go."""
        old = self._old
        if self.target.expression and isinstance(condition, Named):
            # These rows are blamed for any error. So the expression must meet no other row,
            # whichever plan Postgres chooses.
            old = self.only_for(condition, old)
        together = self.selection.among(Candidates(self.oid, *self.rows(condition, old)))
        if together and isinstance(condition, Named):
            # Postgres would charge their cost for each look-up by key, and so read the whole table.
            condition = f"ctid = ANY (ARRAY({self.select('ctid', condition)}))"
        return " AND ".join([condition, old, *self.row_tests, *together])

    @property
    def target(self) -> Target:
        return self.selection.target

    @property
    def is_read_alone(self) -> bool:
        """Whether a statement reads this table and none of its siblings."""
        return self.bounds != "true" and "satisfies_hash_partition(" not in (self.bounds or "")

    def select(self, columns: str, *conditions: str) -> str:
        return "SELECT {} FROM {} WHERE {}".format(columns, *self.rows(*conditions))

    def has_row(self, tx: Transaction, *conditions: str) -> bool:
        return bool(tx.run(f"{self.select('', *conditions)} LIMIT 1"))

    def stored_bytes(self) -> str:
        """The size of a row's large values. Postgres knows it without reading them."""
        names = map(self.target.qualified, self.toasted)
        return " + ".join(f"coalesce(pg_catalog.pg_column_size({one})::bigint, 0)" for one in names)

    def only_for(self, rows: Named, test: str) -> str:
        """Postgres tries this test on no other row, nor on one that would stay anyway."""
        return f"CASE WHEN {' AND '.join([rows, *self.row_tests])} THEN {test} END"

    def expired_rows(self, condition: str) -> tuple[str, str]:
        """The table and the WHERE clause for an action. The clause has the whole selection."""
        return self.rows(self.expired(condition))

    def rows(self, *conditions: str) -> tuple[str, str]:
        """The same for any rows of this table."""
        source = f"ONLY {self.name}"
        if self.bounds is not None:
            source = self.target.whole
            conditions = (f"tableoid = {self.oid}::oid AND {self.bounds}", *conditions)
        elif self.oid != self.target.oid:
            source += f" AS {quoted(self.target.name)}"
        return source, " AND ".join(conditions) or "true"


def locate(tx: Transaction, selection: Selection, oid: int) -> Table | None:
    """None if the table has been dropped or detached, so that its rows are no longer ours."""
    return locate_all(tx, selection, [oid])[0]


def locate_all(tx: Transaction, selection: Selection, oids: list[int]) -> list[Table | None]:
    target = selection.target
    time = target.column, target.column_number, target.type_oid
    scrubbed = [one.column for one in target.scrub]
    rows = catalog.locate(tx, oids, target.oid, target.label, *time, scrubbed)
    if not (all(row.same_target for row in rows) and expressions.is_unchanged(tx, target)):
        what = "a column in its `expression`" if target.expression else f"its column {time[0]}"
        raise Refused(
            f"{target.label} or {what} is no longer the one that this run planned for: it was "
            "dropped, renamed, replaced or retyped. Check the policy, and start a new run.",
            code=Code.TABLE_CHANGED,
        )
    family = loading.load(tx, target, has_triggers=any(row.triggers for row in rows))
    checks.check_family(family, target)
    holds = bearing.measured(tx, bearing.load(tx, target, family), family)

    def table(oid: int, row: catalog.Located) -> Table:
        names, own = (row.schema, row.name), family.of_table(oid)
        kept = for_the_sink(tx, target, oid, names, own)
        return Table(
            selection=selection,
            oid=oid,
            names=names,
            filenode=row.filenode,
            may_read=row.may_read,
            identities=row.identities,
            triggers=row.triggers,
            may_keep_rows=row.may_keep_rows,
            toasted=tuple(row.toasted),
            bounds=None if row.direct else catalog.partition_constraint(tx, oid),
            family=own,
            holds=holds,
            shapes=kept[0],
            moves=kept[1],
            changes=kept[2],
        )

    return [table(oid, row) if row.attached else None for oid, row in zip(oids, rows, strict=True)]


def for_the_sink(
    tx: Transaction, target: Target, oid: int, names: tuple[str, str], family: Family
) -> tuple[dict[int, Shape], dict[int, Move], tuple[Change, ...]]:
    """A `Table`'s three fields. Raises `Refused` if the sink could not keep all of it."""
    if not target.sink:
        return {}, {}, ()
    going = shapes.of_family(tx, target, oid, names, family)
    if target.move_to:
        return going, moves.find(tx, target.move_to, going), ()
    changes = tuple(shapes.changes(tx, target, family, going))
    checks.require_readable(
        (family.members[link.child] for one in changes for link in one.links),
        f"{target.sink}: pgdrain must read the links that a delete cuts, in order to keep them.",
    )
    for shape in [*going.values(), *(one.shape for one in changes)]:
        if len(shape.fields) > MOST_COLUMNS:
            raise Refused(
                f"{target.sink}: {shape.label} is too wide to be restored. The limit is "
                f"{MOST_COLUMNS:,} columns. Drop a column, or remove `{target.sink}`.",
                code=Code.BAD_ARCHIVE,
            )
    return going, {}, changes


def members_of(tx: Transaction, oid: int, column: str) -> list[catalog.Member]:
    """The table and all partitions and inheritance children under it, parents first."""
    return catalog.members(tx, oid, column, views.locked_tables(tx))
