"""Filters narrow the rows that a policy takes. To add one, write its module and list it here."""

from pgdrain.rows.filters.base import Candidates, Filter
from pgdrain.rows.filters.keep_last import KeepLast
from pgdrain.rows.filters.unscrubbed import Unscrubbed
from pgdrain.rows.filters.where import Where

FILTERS: list[type[Filter]] = [Unscrubbed, Where, KeepLast]

__all__ = ["FILTERS", "Candidates", "Filter"]
