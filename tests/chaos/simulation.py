"""Hours of a drain in seconds. test_long_drain.py says what is real here and what is modelled."""

import heapq
import itertools
import random
from collections import deque
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from pgdrain import snapshot as metrics
from pgdrain.control import leases
from pgdrain.control.leases import Lease
from pgdrain.control.tally import Tally
from pgdrain.engine import deliveries, settling
from pgdrain.engine.batches.throttle import RANGE_SECONDS
from pgdrain.engine.scheduler.tick import tick
from pgdrain.rows import sample
from pgdrain.rows.walks.walk import DELETE_COST
from pgdrain.signals import Metric
from pgdrain_cdk.alarms import MESSAGE_AGE

ROWS_PER_PAGE, TABLE_PAGES, EXPIRED_PAGES = 100, 12_500_000, 10_000_000
ALL_WORK = EXPIRED_PAGES + TABLE_PAGES / DELETE_COST
LATE_SECONDS = 5, 15  # for every tick but the first
INVOCATION_SECONDS = 0.03  # to deliver a message and claim its range; not counted as busy


def sample_of_a_billion(tx, table, most_pages, size, take=sample.take):
    """Stands in for `sample.take`, whose one page it multiplies. The oldest pages are expired."""
    real, pages = take(tx, table, most_pages, size), []
    for number in sample.spread(TABLE_PAGES, most_pages):
        old = ROWS_PER_PAGE if number < EXPIRED_PAGES else 0
        pages.append(real.pages[0]._replace(page=number, rows=ROWS_PER_PAGE, old=old, expired=old))
    return replace(real, table_pages=TABLE_PAGES, pages=pages)


def expired_pages(lo, hi):
    return min(hi, EXPIRED_PAGES) - min(lo, EXPIRED_PAGES)


@dataclass(eq=False)
class Turn:
    """One worker's hold on a range, over which it moves at a steady pace."""

    held: Lease
    sent_at: float
    starts: float
    ends: float  # if nothing makes it give way
    page: int

    def checkpoint(self, tx, now):
        first, last = self.held.position[0], (self.held.hi or [TABLE_PAGES])[0]
        part = 1 if now >= self.ends else max(now - self.starts, 0) / (self.ends - self.starts)
        page = first + int((last - first) * part)
        rows = expired_pages(self.page, page) * ROWS_PER_PAGE
        leases.checkpoint(tx, self.held, [page, 0], Tally(rows), done=page == last)
        self.page = page


@dataclass
class Simulation:
    project: object
    config: object
    seconds_of_work: float  # for all the workers together, if they were never idle

    now: float = 0
    is_over: bool = False
    sent: int = 0
    stale: int = 0
    spells: list = field(default_factory=list)  # when each turn began and ended
    ticked_at: list = field(default_factory=list)
    readings: list = field(default_factory=list)  # each tick's metrics

    def __post_init__(self):
        self._db, self._chance = self.project.db, random.Random(1)
        self._queue, self._turns, self._events, self._order = deque(), [], [], itertools.count()
        self._epoch = datetime.now(UTC)
        self.project.admin.execute("""
            create or replace function pgdrain.now() returns timestamptz language sql stable as $$
            select coalesce(current_setting('simulated.now', true)::timestamptz, now()) $$;
            create or replace function pgdrain.worker_now() returns timestamptz language sql stable
            as 'select pgdrain.now()'""")

    def run(self, most_seconds):
        self._at(0, self._tick)
        while not self.is_over and self.now < most_seconds:
            self.now, _, action, arguments = heapq.heappop(self._events)
            instant = self._epoch + timedelta(seconds=self.now)
            self._db.connection().execute(f"set simulated.now = '{instant}'")
            action(*arguments)
            self.deliver()

    def busy_share(self, since=0):
        spells = [*self.spells, *((turn.starts, self.now) for turn in self._turns)]
        busy = sum(max(end - max(start, since), 0) for start, end in spells)
        return busy / (self.config.aws.workers * (self.now - since))

    def _at(self, when, action, *arguments):
        heapq.heappush(self._events, (when, next(self._order), action, arguments))

    def _tick(self):
        aws = self.config.aws
        with self._db.transaction() as tx:
            for turn in self._turns:  # Each worker's latest batch, which keeps its lease alive.
                turn.checkpoint(tx, self.now)
        ages = [self.now - turn.sent_at for turn in self._turns]
        ages += [self.now - sent_at for _, sent_at in self._queue]
        tick(self._db, self._send, workers=aws.workers, seconds=aws.tick.seconds)
        with self._db.transaction() as tx:
            values = metrics.read(tx).values
        values |= {Metric.TICKS: 1, Metric.CODE_TOO_OLD: 0}
        self.readings.append(values | {MESSAGE_AGE: max(ages, default=0)})
        self.ticked_at.append(self.now)
        due = len(self.ticked_at) * aws.tick.seconds
        self._at(due + self._chance.uniform(*LATE_SECONDS), self._tick)

    def _send(self, messages):
        self._queue.extend((message, self.now) for message in messages)
        self.sent += len(messages)
        return list(messages)

    def deliver(self):
        while self._queue and len(self._turns) < self.config.aws.workers:
            message, sent_at = self._queue.popleft()
            with self._db.transaction() as tx:
                if deliveries.classify(tx, message, str(next(self._order))) != "work":
                    self.stale += 1
                    continue
                seconds = self.config.database.lease.seconds
                held = leases.claim(tx, message.range_id, seconds)
            first, last = held.position[0], (held.hi or [TABLE_PAGES])[0]
            share = (expired_pages(first, last) + (last - first) / DELETE_COST) / ALL_WORK
            seconds = share * self.seconds_of_work * self.config.aws.workers
            starts = self.now + INVOCATION_SECONDS
            ends = starts + seconds * self._chance.uniform(0.5, 1.5)
            self._turns.append(Turn(held, sent_at, starts, ends, first))
            self._at(min(ends, starts + RANGE_SECONDS), self._look_up, self._turns[-1])

    def _look_up(self, turn):
        with self._db.transaction() as tx:
            turn.checkpoint(tx, self.now)
            if self.now < turn.ends:
                if not leases.others_wait(tx, turn.held.run_id):
                    self._at(min(turn.ends, self.now + RANGE_SECONDS), self._look_up, turn)
                    return
                leases.release(tx, turn.held, seconds=0)
        self._turns.remove(turn)
        self.spells.append((turn.starts, self.now))
        if not self._turns and not self._queue:
            settling.conclude(self._db, turn.held.run_id)
            query = "select is_over from pgdrain.runs where id = %s"
            self.is_over = self.project.value(query, turn.held.run_id)
