"""Puts a verdict on a table into the form of a proposal."""

from collections.abc import Iterable

from pgdrain_cli.suggestions import ages
from pgdrain_cli.suggestions.evidence import Evidence
from pgdrain_cli.suggestions.proposal import Basis, Proposal
from pgdrain_cli.suggestions.words import Kind


def drafted(
    seen: Evidence,
    basis: Basis,
    age: ages.Age,
    keep: str,
    why: str,
    question: str | None,
    caution: str = "",
) -> Proposal:
    unheeded = (f"{one.column.quoted} is stored in another way" for one in age.left_out)
    question = question or asked(unheeded, "Should that time keep a row too?")
    keeping = (f"it has the column {one.quoted}" for one in seen.table.with_a_word("keeping"))
    question = question or asked(keeping, "Should that keep some rows? If so, add a `where`.")
    if seen.table.kind is Kind.PEOPLE:
        question = "May all that belongs to a deleted person go? Only an erasure reaches archives."
    keys = age.keys | {"keep": keep}
    if age.conditions:
        keys["where"] = " and ".join(age.conditions)
    names_its_column = "column" in keys and basis in (Basis.EXPIRY, Basis.SOFT_DELETE)
    return Proposal(
        seen.table,
        keys,
        why if names_its_column else f"{why} {age.words}",
        basis,
        question,
        caution or None,
    )


def asked(doubts: Iterable[str], question: str) -> str | None:
    """The first doubt as a sentence, and then the question."""
    return next((f"Note that {doubt}. {question}" for doubt in doubts), None)
