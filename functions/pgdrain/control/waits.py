"""Why a run waits, and until when. All of the run's workers obey what is stored here."""

from pgdrain.store import Json, Transaction, query


@query
def may_work(tx: Transaction, id: int) -> bool: ...
@query
def wait(tx: Transaction, id: int, waiting_on: str, seconds: float) -> None: ...
@query
def working_in_batches(tx: Transaction) -> list[tuple[int, str, Json]]: ...
@query
def wait_all(tx: Transaction, ids: list[int], waiting_on: str, seconds: float) -> None:
    """For the tick, so it skips any run that is locked."""


@query
def note_opening(tx: Transaction, ids: list[int]) -> None:
    """Marks the wait that these runs have just begun as one for their window."""


@query
def stop_waiting(tx: Transaction, id: int) -> None: ...
@query
def back_off(tx: Transaction, id: int, waiting_on: str) -> float:
    """Makes the run wait twice as long as the last time. Returns the seconds."""


@query
def stop_backing_off(tx: Transaction, id: int) -> None: ...
@query
def book_time(tx: Transaction, id: int, correction: float, seconds: float) -> float: ...
@query
def book_turn(tx: Transaction, timetable: str, seconds: float) -> float:
    """Returns the seconds until that turn begins."""


@query
def note_work(tx: Transaction, id: int, slowed_by: str | None) -> bool | None: ...
