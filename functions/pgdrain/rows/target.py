"""What a run freezes about its table: which table and column it is, its family, and the cutoff."""

import re

import msgspec
from psycopg import sql

from pgdrain.rows import placeholders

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


class Scrubbed(msgspec.Struct, frozen=True):
    """An entry of `scrub`."""

    column: str
    type: str  # as it is declared, with any length
    value: str | None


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
    expression: str | None = None
    newest: Newest | None = None
    scrub: tuple[Scrubbed, ...] = ()
    expires_placeholders: bool = False
    time_columns: tuple[str, ...] = ()  # the timestamps and dates that `expression` names
    is_one_of_many: bool = False  # Its policy has `schemas`.

    def qualified(self, column: str) -> sql.Identifier | sql.SQL:
        if column == EXPRESSION and self.expression:
            return sql.SQL(enclosed(self.expression))
        return sql.Identifier(self.name, column)

    @property
    def time(self) -> sql.Identifier | sql.SQL:
        """A row's time, as SQL."""
        return self.qualified(self.column)

    @property
    def time_label(self) -> str:
        """The same for a message."""
        return "the expression" if self.expression else self.column

    def has_time(self) -> sql.Composed:
        if self.floor is None:
            return sql.SQL("{} IS NOT NULL").format(self.time)
        return sql.SQL("{} >= {}").format(self.time, cast(self.floor, self.bound_type))

    def old(self) -> sql.Composed:
        """The rows from before the cutoff, in a form that an index can serve."""
        before = sql.SQL("{} < {}").format(self.time, cast(self.bound, self.bound_type))
        if self.floor is not None:
            return sql.SQL("{} AND {}").format(self.has_time(), before)
        if self.expires_placeholders:
            return before
        return sql.SQL("{} AND NOT {}").format(before, self.means_never())

    def means_never(self) -> sql.Composed:
        """An expression may have added a period to such a time, or counted a number from 1970."""
        if not self.expression:
            return placeholders.is_one(self.time)
        causes: list[sql.Composable] = [
            placeholders.is_one(self.time),
            sql.Literal(self.counts_from_1970),
        ]
        causes += [placeholders.is_one(self.qualified(name)) for name in self.time_columns]
        test = sql.SQL("({} < {} AND ({}) IS TRUE)")
        return test.format(self.time, placeholders.NO_TIME_BEFORE, sql.SQL(" OR ").join(causes))

    @property
    def counts_from_1970(self) -> bool:
        """Whether `expression` makes a time of a number."""
        return bool(
            re.search(r"(?i)\bto_timestamp\s*\((?!.*,\s*'\W*[ymd])|'epoch'", self.expression or "")
        )


def enclosed(text: str) -> str:
    """A user's SQL in parentheses. It may end with a comment."""
    return f"({text}\n)" if "--" in text else f"({text})"


def cast(text: str, type_name: str) -> sql.Composed:
    """`type_name` comes from the catalog, already quoted."""
    return sql.SQL("{}::{}").format(sql.Literal(text), sql.SQL(type_name))
