"""What else the server is doing, by which a drain sets its pace."""

from typing import NamedTuple

from pgdrain.monitoring import views
from pgdrain.monitoring.monitor import Monitor
from pgdrain.store import Transaction


class Activity(NamedTuple):
    others_work: bool
    wraparound_vacuums: list[int]  # the tables that they are on


def read(tx: Transaction) -> Activity:
    """When the server does not say whether others are working, assume that they are."""
    monitor = Monitor(tx)
    others_work = monitor.one(views.others_work) is not False
    return Activity(others_work, [oid for oid, _ in monitor.all(views.wraparound_vacuums)])
