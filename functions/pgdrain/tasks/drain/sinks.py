"""The sinks that a policy can have. To add one, write it and list it here."""

from pgdrain.archive.sink import Spool
from pgdrain.config import Policy
from pgdrain.rows.actions.sink import Sink

SINKS: list[type[Sink]] = [Spool]


def sink_of(policy: Policy) -> type[Sink] | None:
    return next((sink for sink in SINKS if sink.is_for(policy)), None)
