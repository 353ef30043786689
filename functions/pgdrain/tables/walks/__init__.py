"""The ways through a table. Each splits it into ranges, and a range into chunks."""

from pgdrain.tables.plan import TablePlan
from pgdrain.tables.target import Target
from pgdrain.tables.walks.expiry import ExpiryWalk
from pgdrain.tables.walks.grouped import GroupedExpiryWalk
from pgdrain.tables.walks.key import KeyWalk
from pgdrain.tables.walks.pages import PagesWalk
from pgdrain.tables.walks.per_group import PerGroupWalk
from pgdrain.tables.walks.walk import Chunk, Walk

_WALKS: dict[str, type[Walk]] = {"key": KeyWalk, "expiry": ExpiryWalk, "pages": PagesWalk}


def walk_of(target: Target, plan: TablePlan) -> Walk:
    if plan.group:
        return (PerGroupWalk if target.newest else GroupedExpiryWalk)(target, plan)
    return _WALKS[plan.walk](target, plan)


__all__ = ["Chunk", "Walk", "walk_of"]
