"""`pgdrain worker` for a fleet: which database gets a tick, and which gets a worker, next.

Only the thread that runs the `Rota` decides. Every tick and every turn of a worker has a thread of
its own, so a database that hangs keeps nothing but those.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import IntEnum, auto
from functools import partial

from pgdrain import fleet
from pgdrain.archive import archives
from pgdrain.control import leases, ranges, runs, settings
from pgdrain.engine import settling
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.faults import Faults, describe
from pgdrain.engine.scheduler.tick import tick
from pgdrain.engine.task import TASKS, task_of
from pgdrain.engine.worker import Worker
from pgdrain.errors import Unreachable
from pgdrain.hosts.standalone.pool import POLL_SECONDS
from pgdrain.store import Database, Transaction

log = logging.getLogger(__name__)
_TICKS_A_SECOND = 15  # for the whole fleet. No database gets more than one.
_MOST_KEPT_OPEN = 8  # A larger fleet connects for each tick.
TURN_SECONDS = 3  # that a worker stays with a database while another one waits
HUNG_SECONDS = 5  # After this long without an answer, others take a tick's or a worker's place.
GIVE_UP_SECONDS = 45  # This is longer than any of a tick's statements may take.
_SECONDS_TO_TELL_AGAIN = 60


class Need(IntEnum):
    NOTHING = auto()
    SOON = auto()  # A range is waiting for its time.
    RANGE = auto()
    JOB = auto()


@dataclass(eq=False)
class _Seat:
    """A worker with its connection. It keeps what it has learnt of its database."""

    db: Database
    worker: Worker = field(init=False)
    thread: threading.Thread | None = None
    began_at: float = 0
    heard_at: float = 0  # A drain reports between its batches, and a job does not.
    is_open: bool = False

    @property
    def is_busy(self) -> bool:
        return bool(self.thread and self.thread.is_alive())

    @property
    def is_silent(self) -> bool:
        return self.is_busy and time.monotonic() > self.heard_at + HUNG_SECONDS


@dataclass(eq=False)
class Station:
    """One database."""

    name: str
    db: Database
    context: WorkerContext
    after_tick: Callable[[Database, Exception | None], None] = lambda db, error: None
    error: Exception | None = None  # why it could not be served, at the last look
    failed_jobs: list[runs.FailedJob] = field(default_factory=list)  # only with `once`
    failed_step: Exception | None = None  # of a tick
    need: Need = Need.NOTHING
    seats: list[_Seat] = field(default_factory=list)
    looking_since: float | None = None
    look_at: float = 0
    tick_at: float = 0
    served_at: float = 0
    told_at: float = -math.inf
    first_tick: datetime | None = None
    work_error: Exception | None = None  # of a worker, where the look itself may succeed

    @property
    def busy(self) -> int:
        return sum(seat.is_busy for seat in self.seats)

    def cut(self) -> None:
        for db in (self.db, *(seat.db for seat in self.seats)):
            db.cut()

    def has_looked_for(self, seconds: float) -> bool:
        return time.monotonic() > (self.looking_since or math.inf) + seconds

    @property
    def is_well(self) -> bool:
        return not (self.error or self.has_looked_for(HUNG_SECONDS))


class Rota:
    def __init__(
        self,
        databases: Mapping[str, Database],
        workers: int,
        context: WorkerContext,
        once: bool = False,
    ) -> None:
        """With `once`, each database gets one tick, and `run` returns when all is done."""
        self.stations = [Station(name, db, context) for name, db in databases.items()]
        self._workers, self._once = workers, once
        self._tick_seconds = max(1, len(databases) / _TICKS_A_SECOND)
        self._stopping, self._changed = context.stopping, threading.Event()
        self._most_urgent = Need.NOTHING  # among the databases that have no worker

    def run(self) -> None:
        """It ends by cutting every connection, because one that hangs cannot be closed."""
        while not (self._stopping.is_set() or (self._once and self._is_done())):
            self._begin_looks()
            self._begin_turns()
            self._changed.wait(POLL_SECONDS / 2)
            self._changed.clear()
        self._stopping.set()
        while any(one.busy and one.is_well for one in self.stations):
            self._begin_looks()  # They show whether it is waiting for one that hangs.
            time.sleep(POLL_SECONDS / 5)
        for one in self.stations:
            one.cut()

    def _is_done(self) -> bool:
        return all(
            one.error or not (one.busy or one.looking_since or one.look_at < math.inf)
            for one in self.stations
        )

    # Looks

    def _begin_looks(self) -> None:
        now = time.monotonic()
        # Those that are known to fail take no place, or they could keep all the others waiting.
        began = [one.looking_since for one in self.stations if one.looking_since and one.is_well]
        for one in sorted(self.stations, key=lambda one: one.look_at):
            if one.has_looked_for(GIVE_UP_SECONDS):
                one.error = fleet.silence(GIVE_UP_SECONDS)
                one.cut()
            elif not one.looking_since and one.look_at <= now and fleet.has_room(began):
                began += [now] * (not one.error)
                one.looking_since, one.look_at = now, math.inf
                fleet.start(one.name, self._look, one)

    def _look(self, one: Station) -> None:
        """Ticks if that is due, and finds out what the database needs."""
        began, error = time.monotonic(), None
        if ticks := began >= one.tick_at:
            one.tick_at = math.inf if self._once else began + self._tick_seconds
        try:
            one.need = self._need_after_a_tick(one) if ticks else self._need(one)
            _cut_stuck_workers(one)
            if self._once and one.first_tick and one.seats:
                one.failed_jobs = one.db.once(runs.jobs_failed_since, one.first_tick)
        except Exception as failure:
            error, one.need = failure, Need.NOTHING
        error = error or (one.work_error if self._once else None)
        self._tell(one, error)
        if ticks:
            one.after_tick(one.db, error)
        if len(self.stations) > _MOST_KEPT_OPEN:
            one.db.close()
        is_active = not error and (one.need > Need.NOTHING or one.busy)
        one.look_at = min(one.look_at, one.tick_at, began + 1 if is_active else math.inf)
        one.error, one.looking_since = error, None
        self._changed.set()

    def _need_after_a_tick(self, one: Station) -> Need:
        faults = Faults()
        if work_error := one.work_error:  # So that `status` and the alerts see it.
            one.work_error = None
            faults.note("the workers", work_error)
        noted = len(faults.found)
        try:
            began = time.monotonic()
            if not tick(one.db, seconds=self._tick_seconds, planning_seconds=0, faults=faults):
                return Need.NOTHING
        except Exception as error:
            if isinstance(error, Unreachable) or len(faults.found) == noted:  # No step ran.
                raise
            one.failed_step = error  # `status` shows it, and the rest of the work goes on.
        one.first_tick = one.db.read(settings.get).now - timedelta(seconds=time.monotonic() - began)
        return one.db.once(_need)

    def _need(self, one: Station) -> Need:
        settling.settle(one.db, faults=Faults())
        return one.db.once(_need)

    def _tell(self, one: Station, error: Exception | None) -> None:
        if error and time.monotonic() > one.told_at + _SECONDS_TO_TELL_AGAIN:
            one.told_at = time.monotonic()
            log.warning("database down", extra={"error": describe(error)})
        elif one.error and not error:
            one.told_at = -math.inf
            log.info("database back")

    # Turns

    def _begin_turns(self) -> None:
        well = [one for one in self.stations if one.is_well]
        wanting = [one for one in well if one.need >= Need.RANGE]
        for _ in range(self._workers - sum(one.busy for one in well) if wanting else 0):
            self._seat(min(wanting, key=lambda one: (one.busy, -one.need, one.served_at)))
        # Long jobs, or stuck connections, in some databases must not keep all the others waiting.
        busy = [seat for one in well for seat in one.seats if seat.is_busy]
        unserved = [one for one in wanting if not one.busy]
        if unserved and len(busy) < 2 * self._workers and all(seat.is_silent for seat in busy):
            self._seat(min(unserved, key=lambda one: (-one.need, one.served_at)))
        needs = (one.need for one in wanting if not one.busy)
        self._most_urgent = max(needs, default=Need.NOTHING)

    def _seat(self, one: Station) -> None:
        if not (seat := next((seat for seat in one.seats if not seat.is_busy), None)):
            one.seats.append(seat := _Seat(one.db.clone()))
            context = replace(one.context, must_give_way=partial(self._must_give_way, seat))
            seat.worker = Worker(seat.db, context)
        others = [s for each in self.stations for s in each.seats if s.is_open and s is not seat]
        idle = [other for other in others if not other.is_busy]
        for other in idle[: max(len(others) + 1 - self._workers, 0)]:
            other.db.close()
            other.is_open = False
        seat.is_open, seat.began_at = True, time.monotonic()
        one.served_at = seat.heard_at = seat.began_at
        seat.thread = fleet.start(one.name, partial(self._work, one), seat)

    def _must_give_way(self, seat: _Seat) -> bool:
        seat.heard_at = time.monotonic()
        is_long = seat.heard_at > seat.began_at + TURN_SECONDS
        return self._most_urgent is Need.JOB or (is_long and self._most_urgent is Need.RANGE)

    def _work(self, one: Station, seat: _Seat) -> None:
        try:
            while seat.worker.work_on_next(goes_on=True):
                if self._stopping.is_set() or self._must_give_way(seat):
                    one.need = min(one.need, Need.RANGE)  # A look tells whether a job is left.
                    break
            else:
                one.need = Need.NOTHING
        except Exception as error:
            one.need, one.work_error = Need.NOTHING, error
            log.warning("worker waiting", extra={"error": describe(error)})
        one.look_at = min(one.look_at, time.monotonic() + POLL_SECONDS)
        self._changed.set()


def _cut_stuck_workers(one: Station) -> None:
    """A worker that has let its lease run out can commit nothing more."""
    for seat in one.seats:
        if seat.is_silent and (held := seat.worker.held):
            in_flight = one.db.read(ranges.in_flight, [held.run_id])
            is_alive = any(lease.alive and lease.id == held.range_id for lease in in_flight)
            if not is_alive and held is seat.worker.held and seat.is_silent:
                log.warning("worker stuck", extra={"run_id": held.run_id})
                seat.heard_at = time.monotonic()
                seat.db.cut()


def _need(tx: Transaction) -> Need:
    if leases.next_job(tx, math.inf, unsent=False):
        return Need.JOB
    limits = settings.get(tx).limits_or_defaults
    if leases.next_range(tx, None) or any(task_of(kind).chores(tx, limits) for kind in TASKS):
        return Need.RANGE
    return Need.SOON if leases.coming_soon(tx) or archives.any_ends(tx) else Need.NOTHING
