"""What a run freezes about its table: which table and column it is, its family, and the cutoff."""

import re

import msgspec

from pgdrain.rows import placeholders
from pgdrain.store import enclosed, literal, opaque, quoted, typed

EXPRESSION = ""  # No column has this name, so it can stand for the policy's `expression`.


class Listed(msgspec.Struct, frozen=True):
    """An entry of `children`."""

    oid: int
    label: str
    on: str | None = None
    parent: int | None = None  # the listed table that `on` joins it to, if not the policy's
    may_be_shared: bool = False  # It is in `allow_shared`.


class Unlinked(msgspec.Struct, frozen=True):
    """An entry of `unlink`."""

    oid: int
    label: str  # of the table
    column: str


class Scrubbed(msgspec.Struct, frozen=True, omit_defaults=True):
    """An entry of `scrub`."""

    column: str
    type: str  # as it is declared, with any length
    value: str | None
    expression: str | None = None  # in place of `value`. It is cast to the type, without a length.
    reads: tuple[str, ...] = ()  # the columns that `expression` may name

    @property
    def is_null(self) -> bool:
        return self.value is None and self.expression is None

    @property
    def new(self) -> str:
        """Its new value, as SQL."""
        return f"{self.expression or literal(self.value)}::{self.type}"


class Grouping(msgspec.Struct, frozen=True):
    """An entry of `per`."""

    column: str
    may_be_null: bool
    order: str = ""  # in which its index gives the column, when it gives the newest rows first


class Newest(msgspec.Struct, frozen=True):
    """`keep_last`, and how the newest rows of a group are found."""

    rows: int
    per: tuple[Grouping, ...]
    key: tuple[str, ...]  # that breaks ties. Without one, rows that tie stay or go together.
    order: str = "DESC"  # of the time, as its index gives it
    has_index: bool = False  # that leads to a group's rows
    is_one_table: bool = False  # It has no partition or inheritance child.


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    oid: int
    schema: str
    name: str
    label: str  # schema.name, quoted where SQL needs it
    column: str  # EXPRESSION if the policy has one
    column_number: int
    type_oid: int
    type: str  # of the column, under any domains
    bound: str  # the cutoff, as a value that the column can be compared with
    bound_type: str
    floor: str | None  # for numbers: smaller ones are not times
    allow_self_cascade: bool
    moves_rows: bool  # deleting one row may update others, which changes their ctid
    children: tuple[Listed, ...] = ()
    unlink: tuple[Unlinked, ...] = ()
    sink: str | None = msgspec.field(default=None, name="archive")  # its key, if there is one
    move_to: str | None = None  # that schema's name
    expression: str | None = None
    newest: Newest | None = None
    scrub: tuple[Scrubbed, ...] = ()
    expires_placeholders: bool = False
    time_columns: tuple[str, ...] = ()  # the timestamps and dates that `expression` names
    is_one_of_many: bool = False  # Its policy has `schemas`.

    def qualified(self, column: str) -> str:
        if column == EXPRESSION and self.expression:
            return enclosed(self.expression)
        return quoted(self.name, column)

    @property
    def whole(self) -> str:
        """Its table with every partition, as SQL."""
        return quoted(self.schema, self.name)

    @property
    def time(self) -> str:
        """A row's time, as SQL."""
        return self.qualified(self.column)

    @property
    def time_label(self) -> str:
        """The same for a message."""
        return "the expression" if self.expression else self.column

    def has_time(self) -> str:
        if self.floor is None:
            return f"{self.time} IS NOT NULL"
        return f"{self.time} >= {typed(self.floor, self.bound_type)}"

    def old(self) -> str:
        """The rows from before the cutoff, in a form that an index can serve."""
        before = f"{self.time} < {typed(self.bound, self.bound_type)}"
        if self.floor is not None:
            return f"{self.has_time()} AND {before}"
        return before if self.expires_placeholders else f"{before} AND NOT {self.means_never()}"

    def means_never(self) -> str:
        """An expression may have added a period to such a time, or counted a number from 1970."""
        if not self.expression:
            return placeholders.is_one(self.time)
        causes = [placeholders.is_one(self.time), literal(self.counts_from_1970)]
        causes += [placeholders.is_one(self.qualified(name)) for name in self.time_columns]
        return opaque(f"{self.time} < {placeholders.NO_TIME_BEFORE} AND ({' OR '.join(causes)})")

    @property
    def counts_from_1970(self) -> bool:
        """Whether `expression` makes a time of a number."""
        return bool(
            re.search(r"(?i)\bto_timestamp\s*\((?!.*,\s*'\W*[ymd])|'epoch'", self.expression or "")
        )
