"""Measures what batches cost the server: the time of their commits, and the pages that they read.

The server's own clock does the timing, so the network's delay does not count.
"""

from typing import NamedTuple, TypeVar

from pgdrain.store import Call, Transaction, call, commit_between, query, run_with_next

R = TypeVar("R")


class Reading(NamedTuple):
    seconds: float  # since its message arrived
    bytes_read: int
    bytes_at_start: str | None


class Measured(NamedTuple):
    commits: int = 0
    seconds: float = 0  # that they took together
    bytes_read: int = 0  # into shared buffers


@query
def start(tx: Transaction, tables: list[int]) -> None: ...
@query
def reading(tx: Transaction, tables: list[int]) -> Reading: ...


def begin(tx: Transaction, tables: list[int]) -> None:
    run_with_next(tx, call(start, tables))


def commit(tx: Transaction, tables: list[int]) -> Measured:
    return commit_each(tx, tables, list[Call[None]]())[1]


def commit_each(
    tx: Transaction, tables: list[int], calls: list[Call[R]]
) -> tuple[list[R], Measured]:
    """As `store.commit_each`. The seconds include those that the calls themselves took."""
    before, results, after = commit_between(tx, call(reading, tables), calls)
    read = after.bytes_read - int(before.bytes_at_start or before.bytes_read)
    return results, Measured(len(calls) or 1, max(after.seconds - before.seconds, 0), max(read, 0))
