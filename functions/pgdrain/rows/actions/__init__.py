"""What happens to the rows that a run takes. To add an action, write it and pick it here."""

from pgdrain.config import Policy
from pgdrain.rows.actions.base import Action, Sink
from pgdrain.rows.actions.delete import Delete, DeleteFamilies
from pgdrain.rows.actions.scrub import Scrub


def action_of(policy: Policy, sink: Sink | None = None) -> Action:
    kind = Scrub if policy.scrub else DeleteFamilies if policy.children or policy.unlink else Delete
    return kind(sink)


__all__ = ["Action", "Sink", "action_of"]
