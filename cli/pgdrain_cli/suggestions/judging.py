"""Decides from the catalog and a sample whether the rows of an unknown table may expire.

A wrong proposal costs more than a missed one. So a table is proposed only on one of four kinds of
evidence, and only if nothing speaks against that. Otherwise it gets a question, or is passed over.
"""

import re
from collections.abc import Iterable
from itertools import chain

from pgdrain.store import Database
from pgdrain_cli.suggestions import ages, sample, states, times, words
from pgdrain_cli.suggestions.evidence import LOGS, Evidence, is_a_history
from pgdrain_cli.suggestions.proposal import AT_EXPIRY, Basis, PassedOver, Proposal
from pgdrain_cli.suggestions.schema import Column, Schema, Table
from pgdrain_cli.suggestions.times import Meaning, Time
from pgdrain_cli.suggestions.words import Kind

_MEANS_REMOVAL = re.compile("delete|purge|ttl", re.I)
_OUTLIVES_AN_EXPIRY = re.compile("expir|refresh", re.I)
_NO_TIME = "No column tells how old a row is."
_LASTS = "By its name, it holds things that stay in use however old."
_IS_IT_READ = "Does anything read its old rows?"
_A_MINUTE, _A_DAY = 60, 86_400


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
        return _by_expiry(seen, expiry)
    # Where every row must have that time, the table is a record of what was deleted elsewhere.
    is_a_mark = deleted and (deleted.column.may_be_null or len(deleted.seconds) < rows.rows)
    if deleted and is_a_mark and table.kind not in (*LOGS, Kind.WORK):
        return _by_soft_delete(seen, deleted)
    if lasts:
        return PassedOver(table, _LASTS)
    if expiry and table.kind not in (*LOGS, Kind.WORK, Kind.BUSINESS):
        name = expiry.column.quoted
        question = f"Is a row useless once {name} has passed, or does that only end something?"
        return _by_expiry(seen, expiry, question)
    return _by_age(seen) if found[0].meaning < Meaning.DUE else PassedOver(table, _NO_TIME)


def _holds_old_rows(table: Table) -> bool:
    """As the history that a trigger writes does."""
    return is_a_history(table) and any(one.type in ("json", "jsonb") for one in table.columns)


def _is_unused(db: Database, table: Table, rows: sample.Sample, time: Time) -> bool:
    if (
        time.seconds
        or not rows.rows
        or (table.kind is Kind.WORK and time.meaning is not Meaning.EXPIRY)
    ):
        return False
    if time.meaning in (Meaning.EXPIRY, Meaning.DELETED):
        return sample.is_all_null(db, table, time.column)
    return time.meaning <= Meaning.UNKNOWN  # The others can only keep a row for longer.


def _by_expiry(seen: Evidence, expiry: Time, question: str | None = None) -> Proposal:
    """A second expiry that no row of the sample has is heeded, but not waited for."""
    others = seen.meaning(Meaning.EXPIRY, Meaning.END)
    age = ages.latest_of(expiry, others, [t for t in others if t.seconds or not seen.sample.rows])
    name, columns = expiry.column.quoted, seen.table.columns
    known = {one.column for one in seen.times}
    unread = [c for c in columns if c not in known and _OUTLIVES_AN_EXPIRY.search(c.name)]
    has_own_expiry = any("refresh" in one.column.name.lower() for one in others)
    doubts = chain(
        (
            f"it also has {c.quoted}"
            for c in unread
            if "expir" in c.name.lower() or not has_own_expiry
        ),
        (
            f"{one.column.quoted} shows that rows are used after {name}"
            for one in seen.meaning(Meaning.USED)
            if one.is_ever_after(expiry, by=_A_DAY)
        ),
        seen.of_files(),
        seen.of_a_copy(),
        seen.of_referrers_without_keys(only=Kind.SHORT_LIVED),
        (f"people may want to see expired rows by their {c.quoted}" for c in _labels(seen)),
    )
    why = f"Each row says in {name} when it expires."
    question = question or _asked(doubts, f"Is a row useless once {name} has passed?")
    return _proposal(seen, Basis.EXPIRY, age, AT_EXPIRY, why, question)


def _labels(seen: Evidence) -> list[Column]:
    """Those of a token that a person has made and named."""
    is_a_token = "token" in seen.table.name.lower()
    names = ("name", "title", "description", "label")
    return [one for one in seen.table.columns if is_a_token and one.name.lower() in names]


def _by_soft_delete(seen: Evidence, deleted: Time) -> Proposal:
    table, name = seen.table, deleted.column.quoted
    question = _asked(
        chain(seen.of_referrers_without_keys(), seen.of_other_uses(), seen.of_a_copy()),
        "May a row that is marked as deleted go for good?",
    )
    if table.kind is Kind.PEOPLE:
        question = "May all that belongs to a deleted person go? Only an erasure reaches archives."
    why = f"The application marks a row as deleted in {name}. Only such rows go."
    caution = "Nobody can then bring such a row back, and any file that it names stays."
    age = ages.latest_of(deleted, [], [])
    return _proposal(seen, Basis.SOFT_DELETE, age, "90 days", why, question, caution)


def _by_age(seen: Evidence) -> Proposal | PassedOver:
    table, state = seen.table, seen.states
    is_work = table.kind is Kind.WORK or bool(state and state.has_unfinished)
    finished = state.finished if state and is_work else None
    ends = seen.meaning(Meaning.FINISHED, Meaning.END, Meaning.EXPIRY)
    has_end = bool(finished or seen.meaning(Meaning.FINISHED))
    things = list(seen.of_things())
    if things and table.kind is Kind.UNKNOWN:
        return PassedOver(table, f"Its rows seem to stay in use, because {things[0]}.")
    referrers = {key.child for key in seen.schema.keys_into[table.oid]} - {table.oid}
    if referrers and table.kind is Kind.UNKNOWN:
        other = seen.schema.tables[min(referrers)].label
        return PassedOver(table, f"Its rows seem to stay in use, because {other} refers to them.")
    if is_work and not has_end:
        return PassedOver(table, "It may hold unfinished work, and no column shows which is done.")
    if table.kind in (Kind.UNKNOWN, Kind.PART) and not (
        seen.grows_with_time or any(seen.of_a_log())
    ):
        return PassedOver(table, "Nothing in its names or its rows shows that old rows may go.")

    basis, why, question = _basis(seen, has_end)
    against = chain(things, seen.of_other_uses(), seen.of_referrers_without_keys())
    against = chain(against, seen.of_a_things_past() if basis is Basis.LOG else seen.of_files())
    question = question or _asked(against, _IS_IT_READ)
    age = _age(seen, ends, waits_for_the_end=not finished)
    if finished:
        age = age._replace(conditions=[finished, *age.conditions])
    keep = "10 years" if table.kind is Kind.BUSINESS else "13 months"
    caution = "An audit may need these rows. Ask, and consider `archive`."
    return _proposal(
        seen, basis, age, keep, why, question, caution * ("audit" in table.name.lower())
    )


def _basis(seen: Evidence, has_end: bool) -> tuple[Basis, str, str | None]:
    """With a sentence on it and, if it is not enough, a question."""
    table, shape = seen.table, next(seen.of_a_log(), None)
    match table.kind:
        case Kind.LOG | Kind.LIKELY_LOG if shape and "message" not in table.name.lower():
            return Basis.LOG, f"Its name is that of a log, and {shape}.", None
        case Kind.LOG | Kind.LIKELY_LOG:
            return Basis.LOG, "Its name may be that of a log.", f"Is it only a log? {_IS_IT_READ}"
        case Kind.WORK if has_end:
            is_a_program = words.has_word("queue", table.name, -1) or table.named("work") or shape
            question = None if is_a_program else "Do people still look at their finished rows?"
            return Basis.FINISHED, "Its rows are pieces of work. Only finished ones go.", question
        case Kind.SHORT_LIVED if _is_a_session_or_cache(seen):
            return (
                Basis.EXPIRY,
                "Its rows are sessions or cached values that fall out of use.",
                None,
            )
        case Kind.SHORT_LIVED:
            question = "No column says when a row expires. Does the application accept an old one?"
            return Basis.NONE, "By its name, its rows are short-lived.", question
        case Kind.LASTING:
            question = "It keeps copies of changed and deleted rows. For how long are they needed?"
            return Basis.LOG, "It is a history of another table.", question
        case Kind.BUSINESS:
            question = "For how long does the law make you keep these? Consider `archive` too."
            return Basis.NONE, "By its name, it holds business records.", question
        case _:
            return Basis.NONE, "It grows with time, but its name does not say why.", _IS_IT_READ


def _is_a_session_or_cache(seen: Evidence) -> bool:
    """One that tells when a row was last used."""
    last, is_used = words.split(seen.table.name)[-1], bool(seen.meaning(Meaning.USED))
    is_a_session = last.startswith("session") and len(words.split(seen.table.name)) == 1
    is_updated = bool(seen.meaning(Meaning.UPDATED) and seen.table.named("session"))
    return (is_a_session or last.startswith("cache")) and (is_used or is_updated)


def _age(seen: Evidence, ends: list[Time], waits_for_the_end: bool) -> ages.Age:
    """From the row's latest time. That of its last update counts unless the sample shows none."""
    first = next((one for one in seen.times if one not in ends), ends[0] if ends else seen.times[0])
    updates = [
        one
        for one in seen.meaning(Meaning.UPDATED)
        if not one.seconds or one.is_ever_after(first, by=_A_MINUTE)
    ]
    in_use = [t for t in ends if t.seconds or not seen.sample.rows or t.meaning is Meaning.FINISHED]
    required = in_use if waits_for_the_end else []
    later = [*ends, *seen.meaning(Meaning.USED, Meaning.DUE), *updates]
    if seen.table.kind is Kind.WORK:  # It may have a time for each way in which it can end.
        later += seen.meaning(Meaning.UNKNOWN, Meaning.DELETED)
    return ages.latest_of(required[0] if required else first, later, required)


def _proposal(
    seen: Evidence,
    basis: Basis,
    age: ages.Age,
    keep: str,
    why: str,
    question: str | None,
    caution: str = "",
) -> Proposal:
    unheeded = (f"{one.column.quoted} is stored in another way" for one in age.left_out)
    question = question or _asked(unheeded, "Should that time keep a row too?")
    keys = (
        age.keys
        | {"keep": keep}
        | ({"where": " and ".join(age.conditions)} if age.conditions else {})
    )
    said = (
        why
        if "column" in keys and basis in (Basis.EXPIRY, Basis.SOFT_DELETE)
        else f"{why} {age.words}"
    )
    return Proposal(seen.table, keys, said, basis, question, caution or None)


def _asked(doubts: Iterable[str], question: str) -> str | None:
    """The first doubt as a sentence, and then the question."""
    return next((f"Note that {doubt}. {question}" for doubt in doubts), None)
