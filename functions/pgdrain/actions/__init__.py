"""What a batch does to its expired rows. To add an action, write its module and pick it here."""

from pgdrain.actions.archive import Archive, ArchiveFamilies
from pgdrain.actions.base import Action
from pgdrain.actions.delete import Delete
from pgdrain.actions.delete_families import DeleteFamilies
from pgdrain.actions.scrub import Scrub
from pgdrain.config import Policy


def action_of(policy: Policy) -> Action:
    if policy.scrub:
        return Scrub()
    if policy.children or policy.unlink:
        return ArchiveFamilies() if policy.archive else DeleteFamilies()
    return Archive() if policy.archive else Delete()


__all__ = ["Action", "action_of"]
