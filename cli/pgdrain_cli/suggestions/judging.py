"""Decides from the catalog and a sample whether the rows of an unknown table may expire.

A wrong proposal costs more than a missed one. So a table is proposed only on one of four kinds of
evidence, and only if nothing speaks against that. Otherwise it gets a question, or is passed over.
"""

import re

from pgdrain.store import Database
from pgdrain_cli.suggestions import sample, states, times, words
from pgdrain_cli.suggestions.evidence import LOGS, Evidence, is_a_history
from pgdrain_cli.suggestions.growing import by_age
from pgdrain_cli.suggestions.marked import by_expiry, by_soft_delete
from pgdrain_cli.suggestions.proposal import PassedOver, Proposal
from pgdrain_cli.suggestions.schema import Schema, Table
from pgdrain_cli.suggestions.times import Meaning, Time
from pgdrain_cli.suggestions.words import Kind

_MEANS_REMOVAL = re.compile("delete|purge|ttl", re.I)
_NO_TIME = "No column tells how old a row is."
_LASTS = "By its name, it holds things that stay in use however old."


def judge(db: Database, schema: Schema, table: Table) -> Proposal | PassedOver:
    if words.is_migrations(table.name, [one.name for one in table.columns]):
        return PassedOver(table, "It records the schema's versions, which migrations need.")
    candidates, lasts = times.candidates(table), table.kind in (Kind.LASTING, Kind.PEOPLE)
    lasts &= not _holds_old_rows(table)
    if not {Meaning.EXPIRY, Meaning.DELETED} & {*candidates.values()}:
        if lasts:
            return PassedOver(table, _LASTS)
        if table.kind is Kind.PART and (keys := schema.keys_from[table.oid]):
            owners = " or ".join(dict.fromkeys(schema.tables[key.parent].label for key in keys))
            return PassedOver(table, f"By its name, its rows are parts of those of {owners}.")
    wanted = [*candidates, *table.named("naming"), *filter(None, [states.column_of(table)])]
    rows = sample.take(db, table, list(dict.fromkeys(wanted))) if candidates else sample.Sample()
    if not (found := [t for t in times.read(table, rows) if not _is_unused(db, table, rows, t)]):
        return PassedOver(table, _NO_TIME)

    seen = Evidence(schema, table, rows, found, states.find(table, rows))
    expiry, deleted = (next(iter(seen.meaning(m)), None) for m in (Meaning.EXPIRY, Meaning.DELETED))
    if expiry and (table.kind is Kind.SHORT_LIVED or _MEANS_REMOVAL.search(expiry.column.name)):
        return by_expiry(seen, expiry)
    # Where every row must have that time, the table is a record of what was deleted elsewhere.
    is_a_mark = deleted and (deleted.column.may_be_null or len(deleted.seconds) < rows.rows)
    if deleted and is_a_mark and table.kind not in (*LOGS, Kind.WORK):
        return by_soft_delete(seen, deleted)
    if lasts:
        return PassedOver(table, _LASTS)
    if expiry and table.kind not in (*LOGS, Kind.WORK, Kind.BUSINESS):
        name = expiry.column.quoted
        question = f"Is a row useless once {name} has passed, or does that only end something?"
        return by_expiry(seen, expiry, question)
    return by_age(seen) if found[0].meaning < Meaning.DUE else PassedOver(table, _NO_TIME)


def _holds_old_rows(table: Table) -> bool:
    """As the history that a trigger writes does."""
    return is_a_history(table) and any(one.type in ("json", "jsonb") for one in table.columns)


def _is_unused(db: Database, table: Table, rows: sample.Sample, time: Time) -> bool:
    is_an_end_of_work = table.kind is Kind.WORK and time.meaning is not Meaning.EXPIRY
    if time.seconds or not rows.rows or is_an_end_of_work:
        return False
    if time.meaning in (Meaning.EXPIRY, Meaning.DELETED):
        return sample.is_all_null(db, table, time.column)
    return time.meaning <= Meaning.UNKNOWN  # The others can only keep a row for longer.
