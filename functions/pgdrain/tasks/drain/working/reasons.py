"""Says why a row is blocked, and stops a run if one foreign key blocks nearly all."""

import psycopg

from pgdrain.archive.sink import MOST_BYTES
from pgdrain.config import Limits, Policy
from pgdrain.control import blocked_rows, ranges, runs
from pgdrain.engine.batches.batcher import Rejected
from pgdrain.errors import Refused, first_few
from pgdrain.rows import sample
from pgdrain.rows.family import Link, loading, search
from pgdrain.rows.table import Table
from pgdrain.store import Transaction, brief
from pgdrain.tables import relations
from pgdrain.tasks.drain.planning import blockers, references
from pgdrain.tasks.drain.working.table_batcher import TableBatch, TableBatcher

KEPT = "A trigger or rule kept the row."
NOT_SCRUBBED = (
    "A trigger or rule kept the row from taking its new values. If it changes them, as by folding "
    "their case, give each `value` in the form that it produces."
)
SOFT_DELETE = (
    "A trigger or rule turns its delete into a change, after which the row would no longer count "
    "as expired. Make that trigger let pgdrain's role delete."
)
_LOCKED = "The application holds a lock on the row, or on one that refers to it."
_CHANGED_BY_A_TRIGGER = "27000"
_ONLY_AN_INSERT_FAILS_SO = ("23505", "23P01")
_LEAVE_IT_TO_THE_TRIGGER = (
    "If a trigger deletes a table's rows, take that table out of `children`. If it cuts a link, "
    "take that column out of `unlink`."
)
_TOO_LARGE_TO_ARCHIVE = f"over {MOST_BYTES // 2**20} MB when compressed"
FOREIGN_KEY_CLASSES = ("23503", "23001")
ENOUGH_TO_JUDGE = 100  # rows that foreign keys have blocked
_NEARLY_ALL = 0.9


def of(rejected: Rejected, policy: Policy) -> str:
    if rejected.is_too_large:
        return too_large(policy)
    if rejected.is_about_a_lock:
        return _LOCKED
    return explained(rejected.error.sqlstate, brief(rejected.error), policy)


def explained(error_class: str | None, message: str, policy: Policy) -> str:
    is_ours = error_class == _CHANGED_BY_A_TRIGGER and (policy.children or policy.unlink)
    if policy.move_to and error_class in _ONLY_AN_INSERT_FAILS_SO:
        return f"Its table in the schema {policy.move_to} rejects it: {message}"
    return f"{message} {_LEAVE_IT_TO_THE_TRIGGER}" if is_ours else message


def too_large(policy: Policy) -> str:
    cure = "set split_families = true to delete its children first, in several transactions"
    if policy.split_families or not policy.children:
        cure = "remove some of the rows that refer to it, because what is left cannot be split"
    if policy.archive and not (policy.children or policy.unlink):
        return f"It is too large to archive, at {_TOO_LARGE_TO_ARCHIVE}. Remove it by hand."
    also = f", or {_TOO_LARGE_TO_ARCHIVE}" if policy.archive else ""
    return (
        f"Its family has more than {policy.batch_rows:,} rows (batch_rows){also}. "
        f"Raise batch_rows, or {cure}."
    )


def too_slow(batcher: TableBatcher) -> str:
    """From what the row's DELETE sets off."""
    target, limits = batcher.target, batcher.limits
    with batcher.db.transaction() as tx:
        reach = references.follow(tx, target, loading.load(tx, target), [*reversed(batcher.oids)])
    causes = []
    if reach.triggers:
        causes.append(f"It runs the {first_few(reach.triggers, 5)}, which may be slow.")
    if reach.acted_on:
        causes.append(
            f"Its foreign keys act on {first_few(reach.acted_on, 5)}. If many rows there refer "
            "to it, list their table in `children` and set split_families = true."
        )
    if reach.unindexed:
        causes.append(
            f"The foreign key on {first_few(reach.unindexed, 5)} has no index. `pgdrain plan` "
            "shows the index to create."
        )
    causes = causes or ["Its values may be very large, or the database overloaded."]
    return (
        f"{'Scrubbing' if target.scrub else 'Deleting'} this one row takes longer than "
        f"statement_timeout ({limits.statement_timeout}). {' '.join(causes)} "
        "You can raise statement_timeout under [database]."
    )


def slow_filters(keys: str, limits: Limits) -> str:
    return (
        f"Testing {keys} on this one row takes longer than statement_timeout "
        f"({limits.statement_timeout}), so the row may be one that should stay. Make "
        f"{keys} faster, or raise statement_timeout under [database]."
    )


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
