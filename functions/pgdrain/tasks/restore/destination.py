"""The table that a file's rows go back into, as it stands in this transaction."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pgdrain.archive import fit
from pgdrain.archive.fit import Fit, Mismatch
from pgdrain.errors import Code, Refused
from pgdrain.rows import shapes
from pgdrain.rows.shapes import Shape
from pgdrain.store import Transaction, query, quoted
from pgdrain.tables import catalog
from pgdrain.tables.catalog import FoundColumn
from pgdrain.tasks.restore.plan import Entry, Restore

OR_INTO = "restore with --into SCHEMA, which needs none of the tables"


class CannotRestore(Refused):
    code = Code.CANNOT_RESTORE


class Rule(NamedTuple):
    """One that every row of a table obeys."""

    error_class: str
    reason: str  # why a row that breaks it is blocked
    is_broken: str  # a condition


@dataclass(frozen=True)
class Destination:
    shape: Shape
    label: str  # of the table in the archive or, under --into, of this one
    table: catalog.FoundTable
    fit: Fit
    changed: tuple[str, ...]  # If there are any, the rows are there, and get these columns back.
    key: tuple[str, ...]  # that tells its rows apart. The archive has these columns.
    uniques: list[list[str]]  # the same with those that may be NULL
    reacts: bool = False  # A trigger or rule runs when its rows are put back.
    has_rule: bool = False

    @property
    def names(self) -> tuple[str, str]:
        return self.table.schema, self.table.name

    @property
    def name(self) -> str:
        return quoted(*self.names)

    @property
    def only(self) -> str:
        """Its name, without the tables that inherit from it."""
        return ("ONLY " if self.table.kind == "r" else "") + self.name

    @property
    def record(self) -> str:
        """Its name in the record of the rows that are back."""
        changed = self.shape.changed
        return f"{self.label} ({', '.join(changed)})" if changed else self.label

    @property
    def written(self) -> list[FoundColumn]:
        """The columns that it is given. It computes its generated ones anew."""
        own = (one for one in self.fit.columns.values() if not one.generated)
        return [one for one in own if one.name in self.changed or not self.changed]

    def live(self, archived: Iterable[str]) -> tuple[str, ...] | None:
        """The present names of archived columns. None if one of them has none."""
        found = [self.fit.columns.get(name) for name in archived]
        return tuple(one.name for one in found if one) if all(found) else None


def find(tx: Transaction, entry: Entry, restore: Restore) -> Destination:
    """It locks the table, so that no migration changes it before the transaction ends."""
    shape = entry.shape
    names = (restore.into, entry.into) if restore.into and entry.into else shape.names
    if (table := _table(tx, names)).may_use_schema and "SELECT" in table.privileges:
        tx.run(f"SELECT FROM {quoted(*names)} WHERE false")
        table = _table(tx, names)
    columns = catalog.columns(tx, table.oid)
    if restore.into:
        return Destination(shape, ".".join(names), table, fit.by_name(shape, columns), (), (), [])
    fitted = fit.of(shape, table.oid, columns, restore.choices)
    has = {one.name for one in fitted.columns.values()}
    uniques = [key for key in shapes.unique_keys(tx, table.oid) if {*key.columns} <= has]
    key = next((tuple(one.columns) for one in uniques if one.is_never_null), ())
    changed = tuple(fitted.columns[name].name for name in shape.changed if name in fitted.columns)
    if changed and shape.key and not key:
        said = f"{table.label} has lost the key by which its rows get {changed[0]} back."
        fitted.mismatches.append(Mismatch(shape.key[0], f"{said} Add the key again."))
    linking = {*shape.key, *(name for one in shape.parents for name in one.columns)}
    for name in sorted(linking & fitted.skipped & {c.name for c in columns} - {*shape.changed}):
        said = (
            f"The column {name} of {shape.label} tells whose row it is, so --skip cannot have it."
        )
        fitted.mismatches.append(Mismatch(name, said))
    trigger, rule = reactions(tx, table.oid, updated=bool(shape.changed))
    label, each = entry.was or shape.label, [one.columns for one in uniques]
    return Destination(shape, label, table, fitted, changed, key, each, trigger or rule, rule)


def require_fit(places: Iterable[Destination]) -> None:
    if mismatches := [one for there in places for one in there.fit.mismatches]:
        raise changed_since(mismatches)


def changed_since(mismatches: list[Mismatch]) -> Refused:
    return CannotRestore(
        f"The tables have changed since the rows were archived:\n  {fit.in_words(mismatches)}\n"
        f"To see the rows as they were, {OR_INTO}."
    )


class NoTable(CannotRestore):
    pass


def _table(tx: Transaction, names: tuple[str, str]) -> catalog.FoundTable:
    table = catalog.find_table(tx, *names)
    if is_reserved(names[0]) or not table or table.kind not in "rp":
        raise NoTable(
            f"There is no table {'.'.join(names)} to restore into. Create it, or {OR_INTO}."
        )
    if table.row_security:
        raise Refused(
            f"Row-level security on {table.label} could hide rows from a restore. Connect as the "
            "table's owner, without FORCE ROW LEVEL SECURITY, or run:",
            code=Code.ROW_SECURITY,
            sql=f"ALTER ROLE {table.role} BYPASSRLS;",
        )
    return table


def is_reserved(schema: str) -> bool:
    return schema in ("pgdrain", "information_schema") or schema.startswith("pg_")


@query
def reactions(tx: Transaction, oid: int, updated: bool) -> tuple[bool, bool]:
    """Whether it or a partition has a trigger, and whether a rule, on INSERT or else on UPDATE."""


@query
def rules(tx: Transaction, oid: int) -> list[Rule]:
    """Its CHECK and NOT NULL constraints, and that a row needs a partition."""


@query
def missing_temporary_grant(tx: Transaction) -> str | None: ...
