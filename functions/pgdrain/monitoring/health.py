"""Whether the database can take more deletes now, and what else it is doing."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from pgdrain.config import Limits
from pgdrain.monitoring import views, wait_while
from pgdrain.store import Database, Transaction

_REPLY_SECONDS = 0.3  # A live replica answers new WAL well within this.


@dataclass(frozen=True)
class Health:
    replica_lag_seconds: float | None
    slot_wal_bytes: int | None
    archiver_backlog_bytes: int | None
    trouble: str | None
    wait_while_error: str | None  # with its cure
    unknown: dict[str, str]  # why each figure above is None
    gone_replicas: list[str]  # Aurora still lists them


def check(db: Database, limits: Limits) -> Health:
    """A signal that cannot be read is no trouble. The others still count."""
    with db.transaction(read_only=True) as tx:
        replicas = views.replicas(tx) + views.absent_replicas(tx)
        if views.is_aurora(tx):
            replicas += views.aurora_replicas(tx)
        slot, backlog = next(iter(views.fullest_slot(tx)), None), _archiver_backlog(tx)
    replicas = [replica for replica in replicas if replica.name not in limits.ignore_replicas]
    unknown = tx.unknown
    if unseen := [replica.why_unknown for replica in replicas if replica.why_unknown]:
        unknown.setdefault(views.REPLICA_LAG, unseen[0])
    lags = [(r.seconds or 0.0, r.name, "lags by") for r in replicas if not r.is_gone]
    lags += [(r.silent_seconds or 0, r.name, "has not answered for") for r in _frozen(db, replicas)]
    lag, slowest, how = max(lags, default=(0.0, "", ""))
    trouble, answer = None, wait_while.ask(db, limits)
    if lag > limits.max_replica_lag.seconds:
        trouble = (
            f"the replica {slowest} {how} {lag:.0f} s (max_replica_lag is {limits.max_replica_lag})"
        )
    elif slot and slot.bytes > limits.max_slot_wal.bytes:
        trouble = (
            f"the replication slot {slot.name} holds {slot.bytes / 2**20:,.0f} MB of WAL "
            f"(max_slot_wal is {limits.max_slot_wal})"
        )
    elif backlog and backlog > limits.max_archiver_backlog.bytes:
        trouble = (
            f"{backlog / 2**20:,.0f} MB of WAL is waiting for the server's archive_command "
            f"(max_archiver_backlog is {limits.max_archiver_backlog})"
        )
    elif answer.must_wait:
        trouble = answer.error or "wait_while is true"
    return Health(
        replica_lag_seconds=None if views.REPLICA_LAG in unknown else lag,
        slot_wal_bytes=None if views.SLOT_WAL in unknown else slot.bytes if slot else 0,
        archiver_backlog_bytes=backlog,
        trouble=trouble,
        wait_while_error=answer.error and f"{answer.error}. {answer.cure}",
        unknown=unknown,
        gone_replicas=[replica.name for replica in replicas if replica.is_gone],
    )


def _archiver_backlog(tx: Transaction) -> int | None:
    for may_list_files in views.archiving(tx):
        for backlog in (
            views.files_to_archive if may_list_files else views.wal_after_last_archived
        )(tx):
            return backlog
        tx.unknown.setdefault(views.ARCHIVER, "Grant pg_monitor to pgdrain's role.")
    return None if views.ARCHIVER in tx.unknown else 0


def _frozen(db: Database, replicas: list[views.Replica]) -> list[views.Replica]:
    """Postgres measures lag only when a replica answers, so a frozen one keeps its last figure.

    An old answer alone proves nothing, because an idle replica answers rarely and uses its own
    clock. So this watches briefly for a new answer.
    """
    silent = {(r.pid, r.reply_time) for r in replicas if (r.silent_seconds or 0) > 1}
    give_up_at = time.monotonic() + _REPLY_SECONDS
    still: list[views.Replica] = []
    while silent and time.monotonic() < give_up_at:
        time.sleep(_REPLY_SECONDS / 10)
        seen = db.read(views.replicas)
        still = [r for r in seen if r.silent_seconds and (r.pid, r.reply_time) in silent]
        silent = {(r.pid, r.reply_time) for r in still}
    return still


class Activity(NamedTuple):
    others_work: bool | None  # None if the server does not say
    wraparound_vacuums: list[int]  # the tables that they are on
    buffer_bytes: int


def activity(tx: Transaction) -> Activity:
    vacuums = [oid for oid, _ in views.wraparound_vacuums(tx)]
    return Activity(next(iter(views.others_work(tx)), None), vacuums, views.buffer_bytes(tx))
