"""Plans a proposed policy, to learn whether it works and how much space it would free."""

from dataclasses import dataclass, field, replace
from typing import Any

from pgdrain.config import Policy, from_json
from pgdrain.errors import Busy, Code, Notice, Refused
from pgdrain.operations.plan import scope_now
from pgdrain.store import Database, Transaction
from pgdrain.tables import trigger_needs
from pgdrain.tables.trigger_needs import Need
from pgdrain.tables.trigger_sources import Change
from pgdrain.tasks.drain.planning import planner, review, space
from pgdrain_cli.suggestions.proposal import Proposal
from pgdrain_cli.suggestions.relatives import Relatives
from pgdrain_cli.suggestions.schema import Schema, Table


@dataclass(frozen=True)
class Suggestion:
    proposal: Proposal
    relatives: Relatives
    warnings: list[Notice] = field(default_factory=list)
    refusal: Notice | None = None
    needs_grant: bool = True  # False when no grant would lift the refusal
    expired_rows: int | None = None  # These two are estimates, and None if it was not planned.
    freed_bytes: int | None = None
    needs: list[Need] = field(default_factory=list)  # of its triggers

    @property
    def table(self) -> Table:
        return self.proposal.table

    @property
    def family_bytes(self) -> int:
        return sum(one.total_bytes for one in [self.table, *self.relatives.children])

    @property
    def changes(self) -> list[Change]:
        going = [Change(one.oid, "DELETE") for one in [self.table, *self.relatives.children]]
        return going + [Change(t.oid, "UPDATE", (c.name,)) for t, c in self.relatives.unlink]

    @property
    def keys(self) -> dict[str, Any]:
        """The policy's config keys and their values."""
        return {
            "table": self.table.label,
            **self.proposal.keys,
            **self.relatives.keys(),
            "schedule": "0 * * * *" if self.proposal.is_expiry else "0 2 * * *",
            "enabled": False,
        }


def with_triggers(tx: Transaction, schema: Schema, one: Suggestion) -> Suggestion:
    """Adds what they need, and a question if they refuse the delete or delete other rows."""
    going = [one.table, *one.relatives.children]
    keys = (key for table in going for key in schema.keys_into[table.oid] if key.on_delete in "nd")
    rewritten = [Change(key.child, "UPDATE", tuple(key.columns)) for key in keys]
    needs = trigger_needs.of_changes(tx, one.changes + rewritten)
    others = {need.name for need in needs if need.privilege == "DELETE"} - {t.label for t in going}
    questions = [
        *(f"Is the trigger {t.guarded_by} there to forbid deletes?" for t in going if t.guarded_by),
        *(f"Its triggers delete rows of {name}. May those go too?" for name in sorted(others)),
    ]
    question = questions[0] if questions and not one.proposal.framework else None
    return replace(one, needs=needs, proposal=replace(one.proposal, question=question))


def planned(db: Database, path: str, one: Suggestion) -> Suggestion:
    policy = from_json(Policy, one.keys)
    if not one.table.may_drain:
        untried = "This role lacks the privileges to plan it. Run the grants that `init` printed."
        return replace(one, refusal=Notice(Code.MISSING_PRIVILEGE, untried))
    try:
        scope = scope_now(db, policy, path)._replace(schema=one.keys.get("schemas"))
        made = planner.Planner(db, policy, scope).plan(approved=True)
        survey = planner.Planner(db, policy, scope).survey(made.checked, made.walked)
    except Busy as busy:
        return replace(one, refusal=Notice(Code.BUSY, f"It was not planned, because {busy.cause}."))
    except Refused as refusal:
        needs_grant = refusal.notice.code == Code.MISSING_PRIVILEGE
        return replace(one, refusal=refusal.notice, needs_grant=needs_grant)
    warnings = survey.warnings + review.warnings(policy, made)
    freed = space.freed_bytes(db, policy, made, survey)
    freed = freed and min(freed, one.family_bytes)
    return replace(one, warnings=warnings, expired_rows=made.expired_rows, freed_bytes=freed)
