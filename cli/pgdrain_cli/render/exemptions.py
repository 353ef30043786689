"""What the `exempt` commands print."""

import shlex
from collections.abc import Iterator
from datetime import datetime

import msgspec

from pgdrain.errors import count
from pgdrain.operations.exemption_reach import Added, Branch
from pgdrain.operations.exemptions import Covered, Exemption, Removed
from pgdrain.tables.likely import LikelyColumn
from pgdrain_cli.render.text import drawn, field, moment, some, wrapped

_MOST_VALUES, _MOST_TABLES = 10, 50


def added(result: Added) -> Iterator[str]:
    until = f" until {moment(result.until)} UTC" if result.until else ""
    said = f"Exempted {count(result.added, 'value')} of {_column(result)}{until}."
    if result.already_exempt:
        said += f" Already exempt for this reason: {result.already_exempt:,}."
    if result.rows is None:
        said += " Its rows could not be counted, so check yourself that the values match."
    elif result.rows == 0:
        said += " No row has such a value now, so check for a typing mistake."
    else:
        said += f" This covers {count(result.rows, 'row')} now."
    if result.policies:
        said += f" It bears on: {', '.join(result.policies)}."
    elif result.policies is not None:
        said += " No applied policy takes these rows, or any that belong to them."
    yield from wrapped(said)
    lines = list(map(_branch, result.tree))
    for one in result.also:
        lines.append(_branch(Branch(one.table, 1, one.column, None, one.rows)))
        lines += [f"  {_branch(branch)}" for branch in one.tree]
    yield from drawn("keeps", some(lines, _MOST_TABLES))
    if result.other_policies and result.policies != []:
        yield from field("warning", f"It does not bear on: {_some(result.other_policies)}")
    if result.not_checked:
        said = "There was no time to check these policies, so see `pgdrain plan`"
        yield from field("warning", f"{said}: {_some(result.not_checked)}")
    yield from _not_reached(result.not_reached)
    if flags := [f"--also={one.table}.{one.column}" for one in result.same_key]:
        yield from field(
            "next",
            f"Some have the same values, so you can instead repeat this with:\n{shlex.join(flags)}",
        )
    if result.rows and (values := result.unmatched):
        yield from field("warning", f"No row has these, so check for mistakes: {_some(values)}")
    for notice in result.notices:
        said = f"{notice.policy} is now refused. {notice.text}"
        yield from field("warning", said, notice.sql)


def _not_reached(columns: list[LikelyColumn]) -> Iterator[str]:
    if columns:
        names = ", ".join(f"{one.table}.{one.column}" for one in columns)
        yield from field(
            "warning",
            f"It does not reach {names}, because no foreign key or `on` leads there. If those rows "
            "must stay too, name each join with an `on` in a policy or subject.",
        )


def _branch(one: Branch) -> str:
    rows = "its rows" if one.rows is None else count(one.rows, "row")
    return f"{'  ' * (one.depth - 1)}{rows} of {one.table}, by {one.columns or '`on`'}"


def removed(result: Removed) -> Iterator[str]:
    if not result.removed:
        yield from wrapped(
            f"The exemptions of {_column(result)} have given up their lost way to "
            f"{', '.join(result.no_longer_reaches)}. They stay in force along every other."
        )
        return
    yield from wrapped(
        f"Removed {count(result.removed, 'exemption')} of {_column(result)}, placed for: "
        f"{'; '.join(result.reasons[:_MOST_VALUES])}"
    )
    if result.also_from:
        yield from field("warning", f"They also covered {', '.join(result.also_from)}.")


def listing(exemptions: list[Exemption]) -> Iterator[str]:
    if not exemptions:
        yield "There are no exemptions."
    placed_together: dict[str, list[Exemption]] = {}
    for one in exemptions:
        placed_together.setdefault(repr(msgspec.structs.replace(one, value="")), []).append(one)
    for place, group in enumerate(placed_together.values()):
        yield from [""] if place else []
        yield from _group(group[0], [one.value for one in group])


def _group(one: Exemption, values: list[str]) -> Iterator[str]:
    yield _column(one) + ("" if one.in_force else " (ended)")
    yield from field("values", _some(values))
    now = [_column(place) + " (gone or retyped)" * place.is_stale for place in one.covers]
    if one.in_force and now != [_column(one)]:
        yield from field("covers", ", ".join(now) or "nothing, because its table is gone")
    if one.cut_off:
        said = f"It has lost a way to {', '.join(one.cut_off)}, which stops the policies there."
        yield from field("warning", f"{said} `pgdrain plan` gives the cure.")
    yield from _not_reached(one.not_reached)
    for lost in one.given_up:
        said = _deed(lost.at, lost.by, lost.reason)
        yield from field("gave up", f"its lost way to {lost.table}, {said}")
    yield from field("with", ", ".join(map(" = ".join, one.other_values.items())))
    if one.only:
        yield from field("only", "these rows and their listed family")
    yield from field("reason", one.reason)
    yield from field("placed", _deed(one.added_at, one.added_by))
    if one.until:
        yield from field("until", f"{moment(one.until)} UTC")
    if one.removed_at:
        yield from field("removed", _deed(one.removed_at, one.removed_by, one.removal_reason))


def _deed(at: datetime, by: str | None, reason: str | None = None) -> str:
    return f"{moment(at)} UTC by {by}" + (f": {reason}" if reason else "")


def _column(result: Added | Removed | Exemption | Covered) -> str:
    return f"{result.column} in {result.table}"


def _some(values: list[str]) -> str:
    shown = ", ".join(value if value.isalnum() else repr(value) for value in values[:_MOST_VALUES])
    more = len(values) - _MOST_VALUES
    return f"{shown} and {more:,} more (--json lists them)" if more > 0 else shown
