"""What Postgres's catalog says about one table. None of this needs the schema `pgdrain`."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from pgdrain.store import Transaction, query


class FoundTable(msgspec.Struct, frozen=True):
    oid: int
    schema: str
    name: str
    kind: str  # pg_class.relkind
    label: str  # schema.name, quoted where SQL needs it
    schema_label: str
    role: str
    may_use_schema: bool
    row_security: bool
    whole: int  # itself or, for a partition, the table at the top
    privileges: list[str]  # of SELECT, UPDATE and DELETE, those that the role has

    def grants(self, lacking: str) -> list[str]:
        """The statements that give the role these privileges, and the use of the schema."""
        usage = [f"GRANT USAGE ON SCHEMA {self.schema_label} TO {self.role};"]
        own = [f"GRANT {lacking} ON {self.label} TO {self.role};"]
        return usage * (not self.may_use_schema) + own * bool(lacking)


class FoundColumn(NamedTuple):
    name: str
    number: int
    type_oid: int
    type: str  # with its schema, whatever the search path
    modifier: int
    generated: bool
    declared: str  # the type with its modifier, as SQL
    is_required: bool  # an INSERT must give it a value
    may_insert: bool
    is_array: bool
    may_update: bool
    plain: str  # `declared`, with a domain's base type in its place
    bare: str  # the same without its modifier
    collation: str  # as SQL, or empty
    labels: dict[str, int]  # of an enum, or of an array of one, each with its oid
    attributes: list[str]  # the same of a composite type, each with the name of its type


class Member(NamedTuple):
    """A table, or a partition or inheritance child under it."""

    oid: int
    parent: int | None
    kind: str
    label: str
    owned: bool
    rows_at_analyze: float
    pages: int
    split_by_expiry: bool  # it is partitioned by range on the expiry column alone
    bound: str | None


class Located(NamedTuple):
    """Everything after `attached` is valid only if that is true."""

    same_target: bool
    attached: bool
    schema: str
    name: str
    filenode: int
    may_read: bool
    direct: bool  # a statement may name it, instead of its parent
    identities: dict[str, str]
    triggers: int
    may_keep_rows: bool
    toasted: list[str]


class Partition(NamedTuple):
    parent_schema: str
    parent_name: str
    bound: str
    split_by_expiry: bool


class Size(NamedTuple):
    oid: int
    pages: int
    page_bytes: int


class File(NamedTuple):
    label: str
    oid: int
    filenode: int
    bytes: int  # with its TOAST table's
    live_rows: int  # by the statistics, which a crash or a failover resets
    analyzed_rows: int  # at the last vacuum or analyze
    has_key: bool
    database: str


class Index(NamedTuple):
    table: int
    oid: int
    name: str
    is_brin: bool
    is_unique: bool  # and plain comparisons follow its order
    is_partial: bool  # it leaves out more than the rows that have no time
    expiry_position: int | None  # of the expiry column among its columns, from 1
    columns: list[dict[str, object]]


def size(tx: Transaction, oid: int) -> Size:
    return sizes(tx, [oid])[0]


@query
def search_path(tx: Transaction) -> str: ...
@query
def current_role(tx: Transaction) -> str: ...
@query
def cutoff(tx: Transaction, keep: str) -> datetime: ...
@query
def find_table(tx: Transaction, schema: str | None, name: str) -> FoundTable | None: ...
@query
def table_names(tx: Transaction) -> list[tuple[str, str]]: ...
@query
def schemas_with(tx: Transaction, like: list[str], names: list[str]) -> list[tuple[str, bool]]:
    """The schemas that match a LIKE pattern and have a table, or a view, with one of the names.

    Each comes with whether another matched table is a partition or inheritance child of its own.
    """


@query
def base_type(tx: Transaction, oid: int) -> str: ...
@query
def columns(tx: Transaction, oid: int) -> list[FoundColumn]: ...
@query
def members(tx: Transaction, oid: int, column: str, locked: list[int]) -> list[Member]: ...
@query
def locate(
    tx: Transaction,
    oids: list[int],
    root: int,
    root_label: str,
    column: str,
    column_number: int,
    type_oid: int,
    scrubbed: list[str],
) -> list[Located]: ...
@query
def partition_constraint(tx: Transaction, oid: int) -> str: ...
@query
def partition(tx: Transaction, oid: int, column: str) -> Partition: ...
@query
def sizes(tx: Transaction, oids: list[int]) -> list[Size]: ...
@query
def files(
    tx: Transaction, oids: list[int], labels: list[str], first_xid: str, locked: list[int]
) -> list[File]:
    """Of those tables that are not `locked`. One that is given by its label is also left out if it
    was rewritten or altered since `first_xid`."""


@query
def indexed_terms(tx: Transaction, oids: list[int]) -> list[str]:
    """Each column and expression that an index of these tables has, as SQL."""


@query
def indexes(tx: Transaction, oids: list[int], column: str, terms: list[str]) -> list[Index]:
    """Under an `expression`, `terms` are those that mean the same."""


@query
def current_ctids(tx: Transaction, table: str, ctids: list[str]) -> list[str]:
    """Where the rows that had these ctids are now, after any updates."""
