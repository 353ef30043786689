"""Tries an accepted policy against new ones, and lets every other fault of it pass."""

import time
from contextlib import suppress

import psycopg

from pgdrain.config import Policy
from pgdrain.errors import Refused
from pgdrain.notices import Code
from pgdrain.planning import pairs, preflight, schemas
from pgdrain.store import Database
from pgdrain.tables.scope import Scope


def require_none(
    db: Database, policy: Policy, scope: Scope, others: dict[str, Policy], seconds: float
) -> None:
    """What cannot be checked now, or within `seconds`, is left to the policy's next run."""
    scopes, stop_at = [scope], time.monotonic() + seconds
    if policy.schemas:
        scopes = []
        with suppress(Refused):
            scopes = [scope._replace(schema=one.schema) for one in schemas.find(db, policy)]
    for own in (one for one in scopes if time.monotonic() < stop_at):
        try:
            with (
                suppress(psycopg.Error),
                db.transaction(read_only=True, snapshot_after=None, **own.settings()) as tx,
            ):
                pairs.check(tx, policy, own, preflight.check(tx, policy, own), others)
        except Refused as refusal:
            if refusal.code == Code.POLICIES_CLASH:
                raise
