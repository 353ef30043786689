"""`schemas`: finds those that a policy covers, and plans each as if it had a policy of its own."""

from collections.abc import Container, Iterator

from pgdrain.config import Policy
from pgdrain.errors import Busy, Refused
from pgdrain.notices import Code
from pgdrain.planning import planner
from pgdrain.planning.planner import Plan
from pgdrain.planning.progress import Progress
from pgdrain.store import Database
from pgdrain.tables import catalog, names, relations
from pgdrain.tables.catalog import Matched
from pgdrain.tables.scope import Scope

MOST_SCHEMAS = 10_000


def find(db: Database, policy: Policy) -> list[Matched]:
    like = relations.like(policy.patterns)
    with db.transaction(read_only=True) as tx:
        found = catalog.schemas_with(tx, like, sorted(names.spellings(policy.table)))
    patterns = " or ".join(f'"{one}"' for one in policy.patterns)
    if not found:
        cure = "Only * is special in a pattern, and letter case counts."
        if any(schema for schema, _ in names.table_spellings(policy.table)):
            cure = "Write `table` without a schema."
        said = f"no schema that matches {patterns} has a table {policy.table}. {cure}"
        raise Refused(f"schemas: {said}", code=Code.BAD_SCHEMAS)
    if len(found) > MOST_SCHEMAS:
        raise Refused(
            f"schemas: {len(found):,} match {patterns}, and the limit is {MOST_SCHEMAS:,}. Share "
            "them out among several policies.",
            code=Code.BAD_SCHEMAS,
        )
    return found


def label(policy: Policy) -> str:
    """Stands for all of the policy's tables."""
    return ", ".join(f"{pattern}.{policy.table}" for pattern in policy.patterns)


def plan_each(
    db: Database,
    policy: Policy,
    scope: Scope,
    found: list[Matched],
    *,
    approved: bool,
    progress: Progress,
    done: Container[str] = (),
) -> Iterator[tuple[str, Plan | Refused | Busy]]:
    for one in (one for one in found if one.schema not in done):
        progress.before_table()
        outcome: Plan | Refused | Busy
        try:
            require_usable(policy, one)
            own = scope._replace(schema=one.schema)
            outcome = planner.plan(db, policy, own, approved=approved, progress=progress)
        except (Refused, Busy) as error:
            outcome = error
        yield one.schema, outcome


def require_one_to_pass(db: Database, policy: Policy, scope: Scope, progress: Progress) -> None:
    """If every schema is refused, the fault is the policy's."""
    refusals = []
    for _, made in plan_each(db, policy, scope, find(db, policy), approved=True, progress=progress):
        if not isinstance(made, Refused):
            return
        refusals.append(made)
    raise refusals[0]


def require_usable(policy: Policy, one: Matched) -> None:
    if one.has_matched_heir:
        raise Refused(
            f"schemas: {policy.table} in {one.schema} has a partition or an inheritance child "
            "that the policy covers too. Match either the parent's schema or the children's.",
            code=Code.BAD_SCHEMAS,
        )
    if one.schema == "$user":
        said = "a search path cannot name the schema $user. Rename it."
        raise Refused(f"schemas: {said}", code=Code.BAD_SCHEMAS)
