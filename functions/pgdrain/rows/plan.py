"""A run's plan for one table that holds rows, or for one partition that goes whole."""

from typing import Any, Literal

import msgspec

from pgdrain.rows.keys import CTID, Columns

Position = Any  # JSON that only its walk understands: a range's bound, or its checkpoint.
Bounds = list[tuple[Position, Position]]
WalkName = Literal["key", "expiry", "pages"]


class Plain(msgspec.Struct, frozen=True):
    """With this, a worker need not look up a table that has not changed since it was planned."""

    schema: str
    name: str
    version: str


class TablePlan(msgspec.Struct, frozen=True):
    oid: int
    label: str
    filenode: int
    walk: WalkName | Literal["detach", "drop"]
    why: str
    key: Columns = CTID
    expiry: Columns = ()  # the expiry column as its index orders it
    rows_per_page: int = 1  # on the fullest page sampled
    row_bytes: int = 0
    estimated_rows: int = 0  # that will go
    # These three are for an expiry walk whose index is partial, or starts with another column.
    index: int | None = None
    is_filtered: bool = False  # only the policy's filters let Postgres use that index
    group: Columns = ()  # its columns before the time: the first alone, or those of `per`
    plain: Plain | None = None

    @property
    def goes_whole(self) -> bool:
        return self.walk in ("detach", "drop")
