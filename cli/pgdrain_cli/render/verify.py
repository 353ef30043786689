"""What `verify` prints."""

from collections.abc import Iterator

from msgspec import Struct

from pgdrain.engine.advice import Step
from pgdrain.errors import Code, count
from pgdrain.operations.verify import Verified
from pgdrain_cli.render.text import COMMAND_SUFFIX, EXACT, advice, field, fields, moment, some, span


class NotVerified(Struct):
    policy: str
    refusal: str
    holds: bool = False


def verified(policies: list[Verified | NotVerified]) -> Iterator[str]:
    for place, one in enumerate(policies):
        yield from [""] if place else []
        if isinstance(one, NotVerified):
            yield f"Policy {one.policy}: not verified"
            yield from field("because", one.refusal)
        else:
            yield from _verified(one)


def _verified(one: Verified) -> Iterator[str]:
    verdict = "holds" if one.holds else "does not hold" if one.rows_overdue else "not proven"
    yield f"Policy {one.policy}: {verdict}"
    yield from field("cutoff", moment(one.cutoff, EXACT) + _source(one))
    oldest = f", the oldest from {moment(one.oldest, EXACT)}" if one.oldest else ""
    yield from field("overdue", count(one.rows_overdue, "row") + oldest)
    for line in some([f"{t.rows_overdue:,} in {t.table}" for t in one.tables]):
        yield from field("", line)
    yield from field("exempt", count(one.rows_exempt, "row"))
    if failing := one.rows_failing:
        yield from field(
            "failing", f"{count(failing, 'row')}, for which `expression` gives an error"
        )
    yield from fields("unproven", some([f"{s.schema}: {s.why}" for s in one.unverified]))
    if one.rows_overdue or failing:
        said = "A run takes them, or says why they stay"
        command = f"pgdrain {'start' if COMMAND_SUFFIX.get() else 'run'} {one.policy}"
        yield from advice(Step(Code.BEHIND, said, command))


def _source(one: Verified) -> str:
    if one.run_id:
        return f", that of run {one.run_id}"
    allowed = one.max_behind_seconds
    return f", as it may be at most {span(allowed)} behind" if allowed else ""
