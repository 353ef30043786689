"""The cutoff by which `verify` counts."""

from datetime import datetime, timedelta

import msgspec

from pgdrain.config import Policy
from pgdrain.control import history, runs
from pgdrain.store import Transaction
from pgdrain.tasks.drain import behind

_WITHOUT_MAX_BEHIND = 86_400


class Basis(msgspec.Struct, frozen=True):
    cutoff: datetime
    slot: datetime  # of a run that would have this cutoff
    run_id: int | None = None  # the run whose cutoff it is
    max_behind: int | float | None = None  # in seconds, if that has set the cutoff
    # Under `keep_last`, rows that were written from this transaction on came after the last run.
    first_xid: str | None = None
    # That run had this policy and this cutoff, and took every row that was surplus then.
    was_clean: bool = False


def choose(tx: Transaction, name: str, policy: Policy, now: datetime) -> Basis:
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
