"""Moves pending ranges to the queue through an outbox, so that a crash loses none."""

import math
from collections.abc import Callable, Sequence

from pgdrain.config.stored import stored_limits
from pgdrain.control import outbox, settings
from pgdrain.control.outbox import Outgoing
from pgdrain.engine.task import TASKS, task_of
from pgdrain.store import Database

Send = Callable[[Sequence[Outgoing]], list[Outgoing]]  # Returns those that the queue took.

# How many messages to queue for each worker. While others wait, a worker holds a range for at most
# RANGE_SECONDS, so these also bound the time that a message spends in the queue.
_FIRST_WINDOW, _LEAST_WINDOW = 16, 4
_GROWTH = 16  # If the workers emptied the queue, they are faster than it, by an unknown factor.
_RECENT_TICKS = 1.5  # Claims this recent set the pace. Over one tick, in case this tick is late.
_MOST_FOR_ONE_RUN = 4096
_MARK_EVERY = 100
_MOST_CHORES = 4  # Whoever gets one such message does every chore that is due.


def publish(
    db: Database, send: Send, workers: float, tick_seconds: float, *, jobs_only: bool = False
) -> None:
    with db.transaction() as tx:
        demand = outbox.demand(tx, _RECENT_TICKS * tick_seconds, jobs_only)
        drains = sum(run.in_batches for run in demand)
        share = workers / max(drains, 1)
        wanted = {run.id: n for run in demand if (n := _wanted(run, share)) > 0}
        outbox.queue(tx, list(wanted), list(wanted.values()))
        unsent = outbox.unsent_ranges(tx)  # Also those that a crashed tick queued and never sent.
    for start in range(0, len(unsent), _MARK_EVERY):
        sent = send(unsent[start : start + _MARK_EVERY])
        db.once(outbox.mark_sent, [one.range_id for one in sent], [one.publication for one in sent])


def ask_for_chores(db: Database, send: Send) -> None:
    """For those that no worker is about to do: after a failure, or once their run is over."""
    with db.transaction() as tx:
        limits = stored_limits(settings.get(tx).limits)
        due = [run_id for kind in TASKS for run_id in task_of(kind).chores(tx, limits)]
        messages = outbox.about_runs(tx, due[:_MOST_CHORES]) if due else []
    if messages:
        send(messages)


def _wanted(run: outbox.Demand, workers: float) -> int:
    """Tops a run's messages up to two ticks' worth, at the pace of its latest leases."""
    if not run.queued and not run.claimed_lately:  # It is new, or was stopped: no pace is known.
        window = workers * _FIRST_WINDOW
    elif not run.queued and run.claimed_lately >= workers * _LEAST_WINDOW:  # The queue ran empty.
        window = run.claimed_lately * _GROWTH
    else:
        window = max(run.claimed_lately * 2 / _RECENT_TICKS, workers * _LEAST_WINDOW)
    return min(min(math.ceil(window), _MOST_FOR_ONE_RUN) - run.queued, run.pending)
