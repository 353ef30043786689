"""The keys that the engine obeys. A kind of run gets each by having it in its spec."""

from typing import Self

import msgspec

from pgdrain.config import Duration
from pgdrain.config.stored import read_stored
from pgdrain.store import Json


class Rules(msgspec.Struct, frozen=True):
    timezone: str = "UTC"
    overlap: str = "skip"
    catch_up: str = "latest"
    max_attempts: int = 5
    backoff: Duration = Duration("250 ms")
    pace: str = "normal"
    window: str | None = None
    batch_rows: int = 50_000
    max_rows_per_second: int | None = None
    max_blocked_rows: int = 1000

    @classmethod
    def of(cls, spec: Json) -> Self:
        """Raises `Unreadable` if one of these keys is damaged."""
        if isinstance(spec, dict):
            spec = {key: spec[key] for key in cls.__struct_fields__ if key in spec}
        return read_stored(cls, spec, "stored policy or job")
