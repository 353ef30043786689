"""The sinks that a policy can have. To add one, write it and list it here."""

from pgdrain.archive.sink import Spool
from pgdrain.config import Policy
from pgdrain.errors import BadConfig
from pgdrain.rows.actions.sinks import MoveTo, Sink

SINKS: list[type[Sink]] = [Spool, MoveTo]


def sink_of(policy: Policy) -> type[Sink] | None:
    found = [sink for sink in SINKS if sink.is_for(policy)]
    if len(found) > 1:
        raise BadConfig(f"{found[0].key}: a policy has one sink. Remove it or `{found[1].key}`.")
    return found[0] if found else None


def shown_sink(policy: Policy) -> Sink | None:
    """For the SQL in a plan, which has no run."""
    sink = sink_of(policy)
    return sink(0) if sink and sink.in_server else None
