"""Decides from the catalog and a sample whether the rows of an unknown table may expire."""

import re
from itertools import islice

from pgdrain.store import Database
from pgdrain_cli.suggestions import expiry, sample, times, words
from pgdrain_cli.suggestions.evidence import Evidence, named
from pgdrain_cli.suggestions.proposal import AT_EXPIRY, PassedOver, Proposal
from pgdrain_cli.suggestions.schema import Schema, Table
from pgdrain_cli.suggestions.times import Meaning, Time
from pgdrain_cli.suggestions.words import Kind

_MEANS_REMOVAL = re.compile("delete|purge|ttl", re.I)
_NO_TIME = "No column tells how old a row is."


def judge(db: Database, schema: Schema, table: Table) -> Proposal | PassedOver:
    if words.is_migrations(table.name, [one.name for one in table.columns]):
        return PassedOver(table, "It records the schema's versions, which migrations need.")
    kind, candidates = words.kind_of(table.name), times.candidates(table)
    asks_for_removal = any(_asks_for_removal(one.name, its) for one, its in candidates.items())
    if kind is Kind.LASTING and not asks_for_removal:
        return PassedOver(table, "By its name, it holds things that stay in use however old.")
    if kind is Kind.PART and (keys := schema.keys_from[table.oid]):
        owners = " or ".join(dict.fromkeys(schema.tables[key.parent].label for key in keys))
        return PassedOver(table, f"By its name, its rows are parts of those of {owners}.")
    if not candidates:
        return PassedOver(table, _NO_TIME)

    wanted = [*candidates, *named(table, "naming"), *filter(None, [expiry.state_column(table)])]
    rows = sample.take(db, table, list(dict.fromkeys(wanted)))
    found = [one for one in times.read(table, rows) if not _is_unused(db, table, rows, one)]
    if kind is Kind.BUSINESS:  # An order's expiry is that of an offer, and not of the record.
        found = [one for one in found if one.meaning is not Meaning.EXPIRY]
    if not found:
        return PassedOver(table, _NO_TIME)

    states = expiry.states(table, rows)
    is_work = kind is Kind.WORK or bool(states and states.has_unfinished and states.finished)
    # Accounts are "active" or "closed" too, so in an unknown table work must also have an end.
    is_surely_work = kind is Kind.WORK or (is_work and bool(expiry.first(found, Meaning.FINISHED)))
    evidence = Evidence(schema, table, kind, rows, found, is_surely_work)
    if _asks_for_removal(found[0].column.name, found[0].meaning):
        return _proposal(evidence, None)
    if signs := list(islice(dict.fromkeys(evidence.of_lasting()), 2)):
        return PassedOver(table, f"Its rows seem to stay in use: {', and '.join(signs)}.")
    if not any(evidence.of_a_log()):
        return PassedOver(table, "Nothing in its names or its rows shows that old rows may go.")
    has_end = any(one.meaning in (Meaning.FINISHED, Meaning.EXPIRY) for one in found)
    if states and not states.finished and not has_end and (is_work or states.has_unfinished):
        return PassedOver(
            table, f"Its {states.column.quoted} does not show which rows are finished."
        )
    if not (states or has_end) and words.has_word("queue", table.name, at_end=True):
        return PassedOver(table, "It looks like a queue, and no column shows which rows are done.")
    return _proposal(evidence, states if is_work and states and states.finished else None)


def _asks_for_removal(column: str, meaning: Meaning) -> bool:
    return meaning is Meaning.EXPIRY and bool(_MEANS_REMOVAL.search(column))


def _is_unused(db: Database, table: Table, rows: sample.Sample, time: Time) -> bool:
    # Where no row is finished yet, the column for that still keeps them all.
    if time.meaning is Meaning.FINISHED or time.seconds or not rows.rows:
        return False
    return time.meaning is not Meaning.EXPIRY or sample.is_all_null(db, table, time.column)


def _proposal(evidence: Evidence, ends: expiry.States | None) -> Proposal:
    keys, how = expiry.keys(evidence.times, evidence.sample, ends)
    keep = "10 years" if evidence.kind is Kind.BUSINESS else "13 months"
    keys["keep"] = AT_EXPIRY if evidence.times[0].meaning is Meaning.EXPIRY else keep
    signs = ", and ".join(islice(evidence.of_a_log(), 2))
    why = f"{signs[0].upper()}{signs[1:]}. {how}"
    return Proposal(evidence.table, keys, why, _caution(evidence, ends))


def _caution(evidence: Evidence, ends: expiry.States | None) -> str | None:
    best, name = evidence.times[0], evidence.table.name
    if best.meaning is Meaning.EXPIRY:
        if words.has_word(Kind.SHORT_LIVED, name) or _MEANS_REMOVAL.search(best.column.name):
            return None
        return (
            f"{best.column.quoted} may mark the end of something, such as a trial or a "
            "subscription, and not of the row. This policy would delete the whole row."
        )
    if evidence.kind is Kind.BUSINESS:
        return "The law may say how long to keep these. Ask, and consider `archive`."
    if evidence.is_work and not (ends or expiry.first(evidence.times, Meaning.FINISHED)):
        return "No column shows which rows are finished. Add a `where` if some may be waiting."
    if evidence.kind not in (Kind.LOG, Kind.LIKELY_LOG, Kind.WORK):
        return "Its name does not say what it holds. Check that nothing needs its old rows."
    if evidence.kind is Kind.LIKELY_LOG and evidence.schema.keys_into[evidence.table.oid]:
        return "Other rows refer to its rows, which is rare for a log. Check that it is one."
    if words.has_word("written", name, at_end=True):
        return "If people wrote these, they may expect them to stay. Check what the table holds."
    if words.has_word("proof", name):
        return "By its name, its rows may be needed as proof. Ask, and consider `archive`."
    return None
