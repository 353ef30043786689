"""What `verify` carries from one call to the next: its cutoff, and how far its count has come."""

from datetime import datetime, timedelta

import msgspec

from pgdrain.config import Policy
from pgdrain.control import history, runs
from pgdrain.store import Transaction
from pgdrain.tasks.drain import behind
from pgdrain.tasks.drain.verifying.census import Basis, Count

_WITHOUT_MAX_BEHIND = 86_400


def default_basis(tx: Transaction, name: str, policy: Policy, now: datetime) -> Basis:
    """By default, the later of the last complete run's and the earliest that `max_behind` allows.

    So no run can make it earlier, however old the run is, or whatever its own cutoff was.
    """
    latest = runs.latest_cutoff(tx, now, str(policy.keep))
    allowed = behind.limit_of(policy) or _WITHOUT_MAX_BEHIND
    leeway = timedelta(seconds=allowed)
    earliest = Basis(latest - leeway, now - leeway, max_behind=allowed)
    if not (run := history.furthest_complete(tx, name)):
        return earliest
    if run.cutoff > latest:  # `keep` has been lengthened since.
        return Basis(latest, now, first_xid=run.first_xid)
    if run.cutoff < earliest.cutoff:
        return msgspec.structs.replace(earliest, first_xid=run.first_xid)
    slot = min(max(run.slot, earliest.slot), now)
    return Basis(run.cutoff, slot, run.id, first_xid=run.first_xid, was_clean=run.was_clean)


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
