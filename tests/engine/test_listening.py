"""What a worker makes of the costs that it has measured."""

import pytest

from pgdrain.control import waits
from pgdrain.control.meter import Measured
from pgdrain.engine.batches.listening import Listener
from pgdrain.engine.batches.pace import BESIDE_OTHERS, GENTLE
from pgdrain.engine.batches.sizing import BatchSize, Pace
from pgdrain.engine.rules import Rules

MB, BUFFERS = 2**20, 2**32
WORK_FOR_A_BYTE = 3e-9


def settled(care, tiny, bytes_a_second, read=0, rows=1_000_000):
    """The listener, its load and its commits' length after many turns on such a disk."""
    listener = Listener(care)
    for _ in range(60):
        listener.note_tiny_commit(tiny)
        commit = tiny + listener.wal_bytes / bytes_a_second
        batch = commit + listener.wal_bytes * WORK_FOR_A_BYTE
        listener.note(100 * batch, rows, Measured(100, 100 * commit, int(read * 100 * batch)))
        worked, whole = listener.end_turn(BUFFERS)
    return listener, worked / whole, commit


@pytest.mark.parametrize("care", [BESIDE_OTHERS, GENTLE])
def test_a_disk_that_writes_more_in_a_commit_gets_larger_batches(care):
    narrow, wide = (settled(care, 0.002, rate * MB)[0] for rate in (100, 10_000))
    assert narrow.wal_bytes * 4 < wide.wal_bytes == care.wal_bytes[2]


@pytest.mark.parametrize(("tiny", "rate"), [(0.0005, 500), (0.002, 250), (0.005, 100)])
def test_normal_keeps_a_commit_to_three_tiny_ones_and_does_not_rest(tiny, rate):
    listener, load, commit = settled(BESIDE_OTHERS, tiny, rate * MB)
    assert (commit, load, listener.why) == (pytest.approx(3 * tiny, rel=0.05), 1, None)


def test_one_runs_slow_statements_do_not_take_the_turns_of_others():
    listener = Listener(BESIDE_OTHERS)
    listener.note(2, 1, Measured(1, 0.001))
    assert listener.end_turn(BUFFERS) == (0.2, 0.2)


def test_gentle_rests_more_on_a_slower_disk():
    quick, slow = (settled(GENTLE, tiny, 1000 * MB)[1] for tiny in (0.00002, 0.002))
    assert (quick, slow) == pytest.approx((0.3, 0.24), abs=0.01)


def test_normal_rests_when_even_its_smallest_commits_are_slow():
    listener, load, _ = settled(BESIDE_OTHERS, 0.0005, 31.25 * MB)
    assert (listener.wal_bytes, load) == (BESIDE_OTHERS.wal_bytes[0], pytest.approx(0.69, abs=0.01))
    assert listener.why == "commits take 6.5 ms, where 0.5 ms is usual, so it rests 31% of the time"


def test_reads_from_outside_the_buffers_are_held_to_their_share():
    listener, load, _ = settled(BESIDE_OTHERS, 0.001, 1000 * MB, read=300 * MB)
    assert load * 300 * MB == pytest.approx(BUFFERS / 30)
    assert "outside shared buffers" in listener.why


def test_reading_much_and_deleting_little_goes_at_the_least_load():
    listener, load, _ = settled(BESIDE_OTHERS, 0.001, 1000 * MB, read=20 * MB, rows=1)
    assert load == pytest.approx(0.25)
    assert "changes few rows, so it rests 75% of the time" in listener.why


def test_a_slow_statement_is_not_charged_with_the_wal_that_others_write_meanwhile():
    size = BatchSize(Rules(), wal_bytes=200)
    size.pace = Pace(256 * 2**10)
    for _ in range(30):
        size.adapt(0.3 + size.rows * 1e-6, size.rows, size.rows * 200 + 0.3 * 8 * MB)
    assert size.rows > 1000


def test_turns_queue_up_on_their_own_timetable_unless_a_wrong_clock_booked_it(project):
    project.apply()

    def book(pace):
        return project.db.once(waits.book_turn, f"pgdrain.{pace}_turns", 100)

    assert [round(book(pace), -2) for pace in ("gentle", "gentle", "normal", "gentle")] == [
        *(0, 100, 0, 200)
    ]
    project.sql("select setval('pgdrain.gentle_turns', (extract(epoch from now()) * 2e6)::bigint)")
    assert book("gentle") == 0
