"""The ways through a table. Each splits it into ranges, and a range into chunks."""

from pgdrain.rows.plan import TablePlan
from pgdrain.rows.target import Target
from pgdrain.rows.walks.groups import GroupedExpiryWalk, PerGroupWalk
from pgdrain.rows.walks.key import ExpiryWalk, KeyWalk
from pgdrain.rows.walks.pages import PagesWalk
from pgdrain.rows.walks.walk import Chunk, Walk

_WALKS: dict[str, type[Walk]] = {"key": KeyWalk, "expiry": ExpiryWalk, "pages": PagesWalk}


def walk_of(target: Target, plan: TablePlan) -> Walk:
    if plan.group:
        return (PerGroupWalk if target.newest else GroupedExpiryWalk)(target, plan)
    return _WALKS[plan.walk](target, plan)


__all__ = ["Chunk", "Walk", "walk_of"]
