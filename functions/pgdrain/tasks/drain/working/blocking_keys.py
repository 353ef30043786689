"""Tells which foreign key holds the rows of a failed delete, and whether it is worth going on."""

import psycopg

from pgdrain.control import blocked_rows, ranges, runs
from pgdrain.errors import Refused
from pgdrain.rows import sample
from pgdrain.rows.family import search
from pgdrain.rows.family.graph import Link
from pgdrain.rows.table import Table
from pgdrain.store import Transaction
from pgdrain.tables import relations
from pgdrain.tasks.drain.planning import blockers
from pgdrain.tasks.drain.working.table_batcher import TableBatch, TableBatcher

FOREIGN_KEY_CLASSES = ("23503", "23001")
ENOUGH_TO_JUDGE = 100  # rows that foreign keys have blocked
_NEARLY_ALL = 0.9


def violated_link(tx: Transaction, table: Table, error: psycopg.Error) -> Link | None:
    said = error.diag
    if error.sqlstate not in FOREIGN_KEY_CLASSES or not (said.schema_name and said.table_name):
        return None
    oid = relations.violated(tx, said.schema_name, said.table_name, said.constraint_name or "")
    return next((link for link in table.family.links if link.key and link.key.oid == oid), None)


def is_referred_to(table: Table, link: Link) -> str | None:
    """A condition on the table's rows. It is only a hint: a cascade may free such a row."""
    if not search.can_be_searched(table.family, link):
        return None
    return f"({search.is_referred_to(table.family, link)})"


def stop_if_nearly_all_are_blocked(batcher: TableBatcher, batch: TableBatch) -> None:
    """Fails the run if one key holds nearly all of its rows. Finding each would help nobody."""
    tx, table, lease, policy = batch.tx, batch.table, batcher.lease, batcher.policy
    blocked = blocked_rows.totals(tx, lease.run_id).rows
    deleted = ranges.totals(tx, lease.run_id).rows_deleted
    if blocked < max(ENOUGH_TO_JUDGE, _NEARLY_ALL * (blocked + deleted)):
        return
    if (runs.get(tx, lease.run_id).estimated_rows or 0) <= policy.max_blocked_rows:
        return
    ctids = sample.some_expired(tx, table, blockers.SAMPLED_ROWS)
    shares = blockers.shares(tx, table, ctids) if ctids else {}
    # Of a key that cannot be tried on the sample, only the rows that the run has met can tell.
    unknown = float(blocked >= policy.max_blocked_rows)
    judged = {link: unknown if share is None else share for link, share in shares.items()}
    if keys := [blockers.named(link) for link, share in judged.items() if share >= _NEARLY_ALL]:
        found = (
            "It stopped early, because nearly all of its rows are blocked by the foreign key on "
            f"{' or '.join(keys[:3])}."
        )
        advice = blockers.advice(policy, found, blockers.cure(tx, table.target))
        raise Refused(advice.text, code=advice.code, config=advice.config)
