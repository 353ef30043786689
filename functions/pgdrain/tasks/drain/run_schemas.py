"""What planning a run has found in each of its schemas so far, and what became of each."""

from typing import Any, NamedTuple

from pgdrain.store import Json, Transaction, query


class Planned(NamedTuple):
    target: Json  # only of a schema without a name
    tables: list[Json] | None
    estimated_rows: int
    hold: str | None
    weights: list[list[Any]] | None


class Line(NamedTuple):
    name: str
    rows: int  # of the policy's table
    rows_blocked: int
    ranges_quarantined: int
    refusal: Json


@query
def names(tx: Transaction, run_id: int, present: list[str]) -> list[str]: ...
@query
def count(tx: Transaction, run_id: int, of_schemas: bool) -> int:
    """How many of its schemas, or else of its tables, are planned."""


@query
def add(
    tx: Transaction,
    run_id: int,
    name: str,
    total: int,
    target: Json | None = None,
    tables: Json | None = None,
    estimated_rows: int = 0,
    hold: str | None = None,
    weights: Json | None = None,
    refusal: Json | None = None,
) -> None:
    """Does nothing once the run is planned. `total` is the number of the run's schemas."""


@query
def planned(tx: Transaction, run_id: int) -> list[Planned]: ...
@query
def tidy(tx: Transaction, run_id: int) -> None:
    """For a run that has just got its ranges."""


@query
def refuse(tx: Transaction, run_id: int, name: str, refusal: Json) -> None:
    """Notes the first refusal in mid-run, unless the schema was dropped with its table."""


@query
def refusals(tx: Transaction, run_id: int) -> list[tuple[str, Json]]: ...
@query
def lines(tx: Transaction, run_id: int) -> list[Line]:
    """The schemas that had rows or trouble."""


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
