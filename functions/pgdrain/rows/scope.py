"""The settings under which a policy's own SQL is read: its search path, its cutoff and its slot."""

from datetime import UTC, datetime
from typing import NamedTuple

from pgdrain.store import quoted


class Scope(NamedTuple):
    search_path: str  # as SQL
    cutoff: datetime
    slot: datetime
    schema: str | None = None  # the one in hand, under `schemas`

    def settings(self) -> dict[str, str]:
        return {
            "search_path": search_path(self.search_path, self.schema),
            "pgdrain.cutoff": f"'{self.cutoff.astimezone(UTC).isoformat()}'",
            "pgdrain.slot": f"'{self.slot.astimezone(UTC).isoformat()}'",
        }


def search_path(usual: str, schema: str | None) -> str:
    return f"{quoted(schema)}, {usual}" if schema else usual
