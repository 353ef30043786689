"""Where the archives and the ledgers lie, and where they lay before."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from pgdrain.archive import stores
from pgdrain.control import definitions, settings, subjects
from pgdrain.errors import Refused
from pgdrain.store import Transaction, query


class Place(NamedTuple):
    name: str  # of a policy or subject
    root: str
    is_ledger: bool


def present(tx: Transaction) -> dict[str, Place]:
    folder, found = settings.get(tx).folder, dict[str, Place]()
    each = [(n, one.archive, False) for n, (one, _) in definitions.policies(tx, "archive").items()]
    each += [(n, one.ledger, True) for n, (one, _) in subjects.readable(tx).items()]
    for name, root, is_ledger in each:
        with suppress(Refused):  # Each run reports that.
            found |= {name: Place(name, stores.resolved(root, folder), is_ledger)} if root else {}
    return found


def of_archives(tx: Transaction) -> list[tuple[str, str]]:
    """Each policy with its `archive` as it is written, and with each earlier one within reach."""
    roots = [(n, p.archive or "") for n, (p, _) in definitions.policies(tx, "archive").items()]
    roots += [(name, root) for name, root, _ in earlier(tx, False) if stores.is_here(root)]
    return list(dict.fromkeys(roots))


def note_moves(tx: Transaction, before: dict[str, Place]) -> list[tuple[Place, Place]]:
    """Returns each place that has changed, with its new one."""
    now = present(tx)
    moves = [(old, now[name]) for name, old in before.items() if now.get(name, old) != old]
    for old, _ in moves:
        note_left(tx, old)
    return moves


@query
def note_left(tx: Transaction, place: Place) -> None: ...
@query
def earlier(tx: Transaction, is_ledger: bool) -> list[tuple[str, str, datetime]]:
    """The name and the root of each, and the time at which it was left."""


@query
def disown(tx: Transaction, route: str) -> list[int]:
    """For a copy. It forgets its original's places, and returns the runs whose folders it leaves.

    An archive that is still open goes on in a folder of the copy's own.
    """
