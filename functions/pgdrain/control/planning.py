"""What the planners of a run have found so far."""

from pgdrain.store import Json, Transaction, query


@query
def save_results(tx: Transaction, id: int, target: Json, found: Json, tables: int) -> None: ...
@query
def results(tx: Transaction, id: int, target: Json) -> list[tuple[int, Json]]: ...
@query
def forget_results(tx: Transaction, id: int) -> None: ...
@query
def add_warnings(tx: Transaction, id: int, warnings: Json) -> None:
    """Leaves out those whose code the run has already, as from an earlier schema."""


@query
def finish(tx: Transaction, id: int, target: Json, estimated_rows: int) -> bool:
    """False if another planner has finished first, or the run may no longer work."""


@query
def standing(tx: Transaction, id: int) -> tuple[bool, bool, float]:
    """Whether its cutoff is sane, whether it is approved, and for how long it has not moved on."""
