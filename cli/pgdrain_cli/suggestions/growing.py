"""Judges a table whose rows only grow old, as those of a log or of finished work do."""

from itertools import chain

from pgdrain_cli.suggestions import ages, words
from pgdrain_cli.suggestions.drafting import asked, drafted
from pgdrain_cli.suggestions.evidence import Evidence
from pgdrain_cli.suggestions.proposal import Basis, PassedOver, Proposal
from pgdrain_cli.suggestions.times import Meaning, Time
from pgdrain_cli.suggestions.words import Kind

_IS_IT_READ = "Does anything read its old rows?"
_A_MINUTE = 60


def by_age(seen: Evidence) -> Proposal | PassedOver:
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
    question = question or asked(against, _IS_IT_READ)
    age = _age(seen, ends, waits_for_the_end=not finished)
    if finished:
        age = age._replace(conditions=[finished, *age.conditions])
    keep = "10 years" if table.kind is Kind.BUSINESS else "13 months"
    caution = "An audit may need these rows. Ask, and consider `archive`."
    return drafted(seen, basis, age, keep, why, question, caution * ("audit" in table.name.lower()))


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
            return Basis.EXPIRY, "Its rows are sessions or cached values that go unused.", None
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
    """One that tells when a row was last used. A session is updated by use, and a cache is not."""
    last, is_used = words.split(seen.table.name)[-1], bool(seen.meaning(Meaning.USED))
    is_a_session = last.startswith("session") and len(words.split(seen.table.name)) == 1
    is_renewed = is_a_session and bool(
        seen.meaning(Meaning.UPDATED) and seen.table.named("session")
    )
    return is_renewed or (is_used and (is_a_session or last.startswith("cache")))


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
