"""What else the server is doing, by which a drain sets its pace."""

from typing import NamedTuple

from pgdrain.monitoring import views
from pgdrain.store import Transaction


class Activity(NamedTuple):
    others_work: bool
    wraparound_vacuums: list[int]  # the tables that they are on


def read(tx: Transaction) -> Activity:
    """When the server does not say whether others are working, assume that they are."""
    return Activity(all(views.others_work(tx)), [oid for oid, _ in views.wraparound_vacuums(tx)])
