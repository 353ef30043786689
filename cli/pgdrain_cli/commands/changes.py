"""Asks how the config differs from what is applied."""

from contextlib import suppress

from pgdrain.config import Config, to_json
from pgdrain.errors import Refused
from pgdrain.operations.changes import Changes
from pgdrain_cli.invocation import Invocation


def changes_in(call: Invocation, config: Config, only: str | None) -> Changes | None:
    """None if this role may not read what is applied, or if the schema has another version."""
    sections = {
        "policies": {name: to_json(policy) for name, policy in config.policies.items()},
        "jobs": {name: to_json(job) for name, job in config.jobs.items()},
        "database": to_json(config.database),
    }
    with suppress(Refused):
        return call.perform("changes", Changes, **sections, only=only)
    return None
