"""What the catalog says about foreign keys. A partition stands for its whole table."""

from typing import NamedTuple

from pgdrain.store import Transaction, query
from pgdrain.tables.catalog import FoundTable


class ForeignKey(NamedTuple):
    oid: int
    referenced: int
    referencing: int
    into_own: bool  # `referenced` is the policy's table, or one that inherits from it
    from_own: bool  # the same of `referencing`
    only_referenced: list[int] | None  # the partitions that it refers to, if not all
    only_referencing: list[int] | None  # the partitions that have the key, if not all
    unkeyed: list[int]  # the other partitions that have no key at all on these columns
    has_rival: bool  # another partition's key on these columns refers to another table
    name: str
    label: str  # of the table or partition that has the key
    partitioned: bool
    on_delete: str  # pg_constraint.confdeltype
    is_match_full: bool
    is_enforced: bool
    has_period: bool  # It matches by overlap, so one row can refer to several.
    is_unique: bool  # no two rows refer to the same one
    columns: str
    indexed: bool
    pairs: list[dict[str, object]]  # each is a `graph.Pair`


class Member(FoundTable, frozen=True):
    """A table, with what a family needs to know of it."""

    tree: list[int]  # itself and its partitions
    heirs: list[int]  # the tables that inherit from it, at any depth
    inherits_from: list[int]  # the same upwards
    columns: dict[str, str]  # each name, and its type as SQL
    refers_to: list[int]  # the tables that it has a foreign key to
    has_delete_rule: bool
    has_update_rule: bool
    may_skip_delete: bool  # a trigger can spare a row without an error
    may_skip_update: bool
    reacts_to_delete: bool  # a trigger or rule may write to any table
    reacts_to_update: bool  # the same, or a key's ON UPDATE may
    foreign_partition: str | None

    @property
    def is_partitioned(self) -> bool:
        return self.kind == "p"


@query
def foreign_keys(
    tx: Transaction, own: int | None, listed: list[int], having: list[int]
) -> list[ForeignKey]:
    """The keys that refer to `own`, to `listed` or to a table that their cascades reach, and those
    that the tables `having` have."""


@query
def members(tx: Transaction, oids: list[int]) -> list[Member]: ...
