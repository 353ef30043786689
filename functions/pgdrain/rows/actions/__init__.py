"""What happens to the rows that a run takes. To add an action, write it and pick it here."""

from pgdrain.config import Policy
from pgdrain.rows.actions.base import Action
from pgdrain.rows.actions.delete import Delete, DeleteFamilies
from pgdrain.rows.actions.scrub import Scrub
from pgdrain.rows.actions.sinks import Sink


def action_of(policy: Policy, sink: Sink | None = None) -> Action:
    has_more_tables = policy.children or policy.unlink or sink  # A sink also takes cut links.
    return (Scrub if policy.scrub else DeleteFamilies if has_more_tables else Delete)(sink)


__all__ = ["Action", "Sink", "action_of"]
