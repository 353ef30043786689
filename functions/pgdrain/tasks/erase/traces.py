"""Takes what may be a person's out of pgdrain's own records of other runs."""

from pgdrain.store import Json, Transaction, query
from pgdrain.tasks.erase.search.notes import HASHES
from pgdrain.tasks.erase.tree import Fate, Tree

_INSTEAD = "An erasure has removed this text, which could quote a person. The next run has it anew."


def remove(tx: Transaction, requests: list[int], tree: Tree) -> None:
    keys = {s.name: [s.table.oid, s.key] for s in tree.steps if s.fate is Fate.DELETED and s.key}
    forget_blocked_rows(tx, requests, keys)
    forget_addresses(tx, requests, HASHES)
    remove_values(tx, tree.oids, _INSTEAD)


@query
def forget_blocked_rows(tx: Transaction, requests: list[int], keys: Json) -> None:
    """Those that these steps have deleted. `keys` has the table and the key of each step."""


@query
def forget_addresses(tx: Transaction, requests: list[int], hashes: str) -> None:
    """Where one is the key of a blocked row, of a restore, or of a hold that has ended."""


@query
def remove_values(tx: Transaction, oids: list[int], instead: str) -> None:
    """From the errors and the bounds of the runs on these tables, and on those above them."""
