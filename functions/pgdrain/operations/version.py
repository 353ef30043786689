"""`version`: which code answers. `--stack` asks that before anything else."""

import re
from importlib import metadata
from typing import Any

from pgdrain.store.versions import VERSION


def version() -> dict[str, Any]:
    return {"release": metadata.version("pgdrain"), "schema": VERSION}


def is_older(other: dict[str, Any]) -> bool:
    """Whether the code that gave this answer to `version` is older than this code."""
    own = version()
    return bool(other["schema"] < own["schema"] or _numbers(other) < _numbers(own))


def _numbers(answer: dict[str, Any]) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", answer["release"])[:3]]
