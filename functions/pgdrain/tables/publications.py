"""What the catalog says about publications for logical replication."""

from typing import NamedTuple

from pgdrain.store import Transaction, query


class Published(NamedTuple):
    """One table in one publication."""

    oid: int
    label: str
    publication: str
    deletes: bool  # whether it publishes them
    updates: bool
    has_identity: bool
    filtered_by: list[str]  # the row filter's columns that the replica identity lacks
    has_column_list: bool
    is_identity_full: bool
    unlisted: list[str]  # the replica identity's columns that the column list lacks


@query
def of_tables(tx: Transaction, oids: list[int]) -> list[Published]: ...
@query
def of_control_schema(tx: Transaction) -> list[str]:
    """Those that take in every table of the schema pgdrain."""
