"""Tries an accepted policy against new ones, and lets every other fault of it pass."""

import time
from contextlib import suppress

import psycopg

from pgdrain.config import Policy
from pgdrain.errors import Refused
from pgdrain.notices import Code
from pgdrain.rows.schemas import Schemas
from pgdrain.rows.scope import Scope
from pgdrain.store import Database
from pgdrain.tasks.drain.planning import pairs, preflight


def require_none(
    db: Database, policy: Policy, scope: Scope, others: dict[str, Policy], seconds: float
) -> None:
    """What cannot be checked now, or within `seconds`, is left to the policy's next run."""
    stop_at = time.monotonic() + seconds

    def check(own: Scope) -> Refused | None:
        try:
            with suppress(psycopg.Error), db.transaction(read_only=True, **own.settings()) as tx:
                pairs.check(tx, policy, own, preflight.check(tx, policy, own), others)
        except Refused as refusal:
            return refusal
        return None

    found = None
    with suppress(Refused):
        for _, found in Schemas(db, policy).each(scope, check):
            if (found and found.code == Code.POLICIES_CLASH) or time.monotonic() > stop_at:
                break
    if found and found.code == Code.POLICIES_CLASH:
        raise found
