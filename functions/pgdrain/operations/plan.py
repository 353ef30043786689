"""`plan`: read-only, and needs no control schema."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from pgdrain.config import Policy
from pgdrain.config.stored import read_stored
from pgdrain.errors import Refused
from pgdrain.notices import Code
from pgdrain.operations.lookup import instant
from pgdrain.planning import clashes, planner, review, schemas_review
from pgdrain.planning.progress import Progress
from pgdrain.store import Database
from pgdrain.tables import catalog
from pgdrain.tables.scope import Scope


def plan(
    db: Database,
    policies: dict[str, dict[str, Any]],
    cutoff: str | None = None,
    others: dict[str, dict[str, Any]] | None = None,
) -> dict[str, Any]:
    """`others` are the config's other policies, which these must not defeat."""
    path, config = session_search_path(db), {}
    for name, spec in ((others or {}) | policies).items():
        with suppress(Refused):
            config[name] = read_stored(Policy, spec, "policy")
    plans = []
    for name, spec in policies.items():
        try:
            policy = read_stored(Policy, spec, "policy")
            scope = scope_now(db, policy, path, cutoff)
            found = {"cutoff": scope.cutoff, "refusal": None} | described(db, policy, scope, config)
            for other in config.keys() - policies.keys() if policy.enabled else ():
                _require_no_clash(db, other, config[other], {name: policy}, path)
        except Refused as refusal:
            found = {"refusal": str(refusal), "notices": [refusal.notice.as_json()]}
        plans.append({"policy": name} | found)
    return {"policies": plans}


def _require_no_clash(
    db: Database, name: str, other: Policy, shown: dict[str, Policy], path: str
) -> None:
    """For a policy that is not shown. `apply` would refuse it if it defeats one that is."""
    try:
        if other.enabled:
            clashes.require_none(db, other, scope_now(db, other, path), shown, seconds=5)
    except Refused as refusal:
        raise Refused(f"[policies.{name}] {refusal}", code=refusal.code) from None


def session_search_path(db: Database) -> str:
    with db.transaction(read_only=True, search_path=None) as tx:
        return catalog.search_path(tx)


def scope_now(db: Database, policy: Policy, path: str, cutoff: str | None = None) -> Scope:
    """The scope of a run that began now."""
    with db.transaction(read_only=True) as tx:
        latest, now = (catalog.cutoff(tx, keep) for keep in (str(policy.keep), "0"))
    return Scope(path, choose_cutoff(cutoff, latest, policy), now)


def described(
    db: Database,
    policy: Policy,
    scope: Scope,
    config: dict[str, Policy],
    approved: bool = False,
    seconds: float = 120,
) -> dict[str, Any]:
    """`seconds` bounds the time for a policy's `schemas`."""
    progress = Progress(policies=config if policy.enabled else {})
    if policy.schemas:
        return schemas_review.describe(db, policy, scope, approved, seconds, progress)
    made = planner.plan(db, policy, scope, approved=approved, progress=progress)
    return review.describe(policy, made)


def choose_cutoff(asked: str | None, latest: datetime, policy: Policy) -> datetime:
    chosen = latest if asked is None else instant(asked, "--cutoff")
    if chosen > latest:
        raise Refused(
            f'--cutoff {asked} takes in rows that keep = "{policy.keep}" protects. Give '
            f"{latest:%Y-%m-%dT%H:%M:%SZ} or earlier, or leave it out.",
            code=Code.BAD_ARGUMENT,
        )
    return chosen
