"""Filters narrow the rows that a policy takes. To add one, write its module and list it here."""

from pgdrain.tables.filters.base import Candidates, Filter
from pgdrain.tables.filters.keep_last import KeepLast
from pgdrain.tables.filters.unscrubbed import Unscrubbed
from pgdrain.tables.filters.where import Where

FILTERS: tuple[type[Filter], ...] = (Unscrubbed, Where, KeepLast)

__all__ = ["FILTERS", "Candidates", "Filter"]
