"""The person's rows from which a search goes on, and how far each file has been searched."""

from pgdrain.store import Json, Transaction, query


@query
def seed(tx: Transaction, step: str, keys: Json) -> None:
    """`keys` has the values of each request's key, by the request's id."""


@query
def ids(
    tx: Transaction, requests: list[int], steps: list[str], after: int, last: int | None, most: int
) -> list[int]: ...
@query
def values(tx: Transaction, ids: list[int], step: str, column: str) -> list[tuple[int, str]]: ...
@query
def requests(tx: Transaction, ids: list[int]) -> list[int]: ...
@query
def plain_labels(tx: Transaction, oids: list[int]) -> list[str]:
    """As a restore's record has them."""


@query
def marks(tx: Transaction, oids: list[int]) -> tuple[str, str]: ...
@query
def searched(tx: Transaction, run_id: int) -> list[tuple[str, int]]: ...
@query
def note_searched(tx: Transaction, run_id: int, search: str, up_to: int) -> None: ...
@query
def numbers_for_a_look(tx: Transaction, count: int) -> list[int]: ...
@query
def forget(tx: Transaction, run_id: int, requests: list[int]) -> None:
    """The run's searches, and the parents of these requests and of its own that have ended."""


@query
def need_keys(tx: Transaction) -> bool:
    """Whether a policy may archive what it scrubs, or a run has listed any row by its key."""
