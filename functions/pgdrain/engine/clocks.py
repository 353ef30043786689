"""Compares the database's clock with the worker's. Either may be wrong, so neither is believed."""

from datetime import datetime, timedelta

from pgdrain.errors import Code, Refused
from pgdrain.store import Transaction, query

_MINUTES = 5
MARGIN = f"{_MINUTES} minutes"


@query
def read(tx: Transaction) -> tuple[datetime, datetime]: ...
@query
def restart_schedules(tx: Transaction, margin: str = MARGIN) -> list[str]: ...
@query
def mend_other_times(tx: Transaction, margin: str = MARGIN) -> None: ...


def disagreement(tx: Transaction) -> Refused | None:
    """The error to raise, if the two are more than MARGIN apart."""
    database, worker = read(tx)
    if abs(database - worker) <= timedelta(minutes=_MINUTES):
        return None
    return Refused(
        f"The database's clock says {database:%Y-%m-%d %H:%M:%S} UTC, and that of the machine "
        f"that runs pgdrain says {worker:%Y-%m-%d %H:%M:%S} UTC. No run begins and nothing is "
        f"verified while they are over {MARGIN} apart. Set the wrong one right, as with NTP, and "
        "the schedules go on by themselves.",
        code=Code.CLOCK_JUMP,
    )


def require_agreement(tx: Transaction) -> None:
    if refusal := disagreement(tx):
        raise refusal
