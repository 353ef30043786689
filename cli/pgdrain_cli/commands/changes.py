"""Asks how the config differs from what is applied."""

from contextlib import suppress

from pgdrain.config import Config
from pgdrain.errors import Refused
from pgdrain.operations.changes import Changes
from pgdrain_cli.invocation import Invocation


def changes_in(call: Invocation, config: Config, only: str | None) -> Changes | None:
    """None if this role may not read what is applied, or if the schema has another version."""
    with suppress(Refused):
        return call.perform("changes", Changes, **config.to_apply(), only=only)
    return None
