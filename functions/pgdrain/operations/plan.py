"""`plan`: read-only, and needs no control schema."""

from contextlib import suppress
from typing import Any

from msgspec import Struct

from pgdrain.config import Policy, Subject
from pgdrain.config.stored import read_stored, stored_limits
from pgdrain.errors import Notice, Refused
from pgdrain.monitoring import wait_while
from pgdrain.operations.lookup import choose_cutoff, session_search_path
from pgdrain.operations.subjects import SubjectPlan
from pgdrain.operations.subjects import describe as describe_subject
from pgdrain.rows.schemas import Scope
from pgdrain.store import Database
from pgdrain.tables import catalog
from pgdrain.tasks.drain.planning import clashes
from pgdrain.tasks.drain.planning.description import Description, describe


class Refusal(Struct, tag_field="outcome", tag="refused"):
    policy: str
    refusal: str
    notices: list[Notice]


class Plans(Struct):
    policies: list[Description | Refusal]
    subjects: list[SubjectPlan]
    notices: list[Notice]  # about `[database]`


def plan(
    db: Database,
    policies: dict[str, dict[str, Any]],
    cutoff: str | None = None,
    others: dict[str, dict[str, Any]] | None = None,
    database: dict[str, Any] | None = None,
    subjects: dict[str, dict[str, Any]] | None = None,
) -> Plans:
    """`others` are the config's other policies, which these must not defeat."""
    notices = wait_while.check(db, stored_limits(database or {}))
    path, config = session_search_path(db), {}
    for name, spec in ((others or {}) | policies).items():
        with suppress(Refused):
            config[name] = read_stored(Policy, spec, "policy")
    plans: list[Description | Refusal] = []
    for name, spec in policies.items():
        try:
            policy = read_stored(Policy, spec, "policy")
            found = describe(db, name, policy, scope_now(db, policy, path, cutoff), config)
            for other in config.keys() - policies.keys() if policy.enabled else ():
                _require_no_clash(db, other, config[other], {name: policy}, path)
            plans.append(found)
        except Refused as refusal:
            plans.append(Refusal(name, str(refusal), [refusal.notice]))
    each = (
        (name, read_stored(Subject, spec, "subject")) for name, spec in (subjects or {}).items()
    )
    return Plans(plans, [describe_subject(db, name, one, path) for name, one in each], notices)


def _require_no_clash(
    db: Database, name: str, other: Policy, shown: dict[str, Policy], path: str
) -> None:
    """For a policy that is not shown. `apply` would refuse it if it defeats one that is."""
    try:
        if other.enabled:
            clashes.require_none(db, other, scope_now(db, other, path), shown, seconds=5)
    except Refused as refusal:
        raise Refused(refusal.notice.about(name), code=refusal.code) from None


def scope_now(db: Database, policy: Policy, path: str, cutoff: str | None = None) -> Scope:
    """The scope of a run that began now."""
    with db.transaction(read_only=True) as tx:
        latest, now = (catalog.cutoff(tx, keep) for keep in (str(policy.keep), "0"))
    return Scope(path, choose_cutoff(cutoff, latest, policy.keep), now)
