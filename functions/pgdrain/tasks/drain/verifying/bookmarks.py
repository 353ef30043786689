"""How far a count has come, so that another call can go on with it."""

from datetime import datetime

import msgspec

from pgdrain.tasks.drain.verifying.census import Count
from pgdrain.tasks.drain.verifying.cutoffs import Basis


class Counting(msgspec.Struct):
    """How far the count of one schema's table and its partitions has come."""

    moves: int | None  # `census.moves` before the first row was counted
    done: list[int] = []  # the tables that are counted
    held: list[int] = []  # those of them that an exemption keeps attached
    oid: int = 0  # the table in hand,
    filenode: int = 0
    place: int = 0  # and where it stands, as `Census` counts
    in_hand: Count = Count()
    in_partition: Count = Count()  # of the tables that are counted in a partition to detach
    total: Count = Count()

    def so_far(self) -> Count:
        return self.total + self.in_partition + self.in_hand


class Bookmark(msgspec.Struct):
    """How far the count has come. It is only data: the policy is read anew for each call."""

    applied_at: datetime
    basis: Basis
    schemas_done: list[str] = []
    in_schema: Counting | None = None
    total: Count = Count()  # of the schemas that are done
    tables: dict[str, int] = {}  # the first that have overdue rows
    unverified: dict[str, str] = {}  # why, by schema

    def so_far(self) -> Count:
        return self.total + self.in_schema.so_far() if self.in_schema else self.total
