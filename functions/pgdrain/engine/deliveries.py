"""What a delivered message means, given that the queue may repeat, delay or redrive it."""

import time
from typing import Literal

from pgdrain.control import RangeState, ranges, runs, waits
from pgdrain.control.outbox import Message
from pgdrain.engine import states
from pgdrain.store import Transaction


def classify(
    tx: Transaction, message: Message, message_id: str, sent_at: float | None = None
) -> Literal["work", "stale", "poison"]:
    # Look without a lock first, so that a repeat never waits for the worker that has the range.
    seen = ranges.peek(tx, message.range_id)
    state = seen[2] if seen and seen[:2] == (message.run_id, message.publication) else None
    if state == RangeState.QUARANTINED:
        runs.lock(tx, message.run_id)  # Before the range, as `replay` does.
    elif state != RangeState.QUEUED:
        return "stale"
    row = ranges.lock(tx, message.range_id)
    if not row or row.is_over or (row.state, row.publication) != (state, message.publication):
        return "stale"
    if row.state is RangeState.QUARANTINED:
        if row.poison_message_id in (None, message_id):
            ranges.note_poison(tx, message.range_id, message_id)
            return "poison"
        if not _was_redriven(row, sent_at):
            return "poison"
        states.replay(tx, message.run_id, message.range_id)
    if waits.may_work(tx, message.run_id):
        return "work"
    ranges.unqueue(tx, message.range_id)
    return "stale"


def _was_redriven(row: ranges.Locked, sent_at: float | None) -> bool:
    """For a message with a new id, which may also be a copy that a tick sent twice.

    A redrive is younger than the quarantine and than any tick's send. Ages are compared, not
    times, because the queue and the database have different clocks.
    """
    if sent_at is None:
        return True
    return row.quiet_seconds is not None and time.time() - sent_at < row.quiet_seconds
