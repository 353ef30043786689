"""Judges a table whose rows say themselves that they are over: by an expiry, or as deleted."""

import re
from itertools import chain

from pgdrain_cli.suggestions import ages, words
from pgdrain_cli.suggestions.drafting import asked, drafted
from pgdrain_cli.suggestions.evidence import Evidence
from pgdrain_cli.suggestions.proposal import AT_EXPIRY, Basis, Proposal
from pgdrain_cli.suggestions.schema import Column
from pgdrain_cli.suggestions.times import Meaning, Time
from pgdrain_cli.suggestions.words import Kind

_OUTLIVES_AN_EXPIRY = re.compile("expir|refresh", re.I)
_A_DAY = 86_400


def by_expiry(seen: Evidence, expiry: Time, question: str | None = None) -> Proposal:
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
    question = question or asked(doubts, f"Is a row useless once {name} has passed?")
    return drafted(seen, Basis.EXPIRY, age, AT_EXPIRY, why, question)


def _labels(seen: Evidence) -> list[Column]:
    """Those that a person has written. A program names a cached value, a lock or a session."""
    is_by_name = any(word in seen.table.name.lower() for word in ("cache", "lock", "session"))
    names = ("name", "title", "description", "label")
    return [one for one in seen.table.columns if not is_by_name and one.name.lower() in names]


def by_soft_delete(seen: Evidence, deleted: Time) -> Proposal:
    name = deleted.column.quoted
    doubts = (
        seen.of_referrers_without_keys(),
        seen.of_other_uses(),
        seen.of_a_copy(),
        seen.of_files(),
    )
    question = asked(chain(*doubts), "May a row that is marked as deleted go for good?")
    why = f"The application marks a row as deleted in {name}. Only such rows go."
    caution = "Nobody can then bring such a row back, and any file that it names stays."
    flags = [c for c in seen.table.columns if words.bare(c.name) in ("deleted", "isdeleted")]
    age = ages.latest_of(deleted, [], [])
    age = age._replace(conditions=[one.quoted for one in flags if one.type == "boolean"])
    return drafted(seen, Basis.SOFT_DELETE, age, "90 days", why, question, caution)
