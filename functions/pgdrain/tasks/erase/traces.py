"""Takes what may be a person's out of pgdrain's own records of other runs."""

from pgdrain.store import Json, Transaction, query

REMOVED = (
    "An erasure has removed this text, which could quote a person. The next run gives it anew."
)


@query
def remove(
    tx: Transaction, requests: list[int], oids: list[int], deleting: Json, removed: str = REMOVED
) -> None:
    """For the runs on these tables, and on those that they refer to.

    A blocked row that one of the steps in `deleting` has taken is forgotten. The errors of the
    others lose their values, and ranges that are over lose their bounds, which are keys too.
    """
