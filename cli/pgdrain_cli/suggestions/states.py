"""Finds the column that says whether a piece of work is finished."""

from typing import NamedTuple

from pgdrain.store import literal
from pgdrain_cli.suggestions import words
from pgdrain_cli.suggestions.sample import Sample
from pgdrain_cli.suggestions.schema import NUMBERS, TEXTS, Column, Table


class States(NamedTuple):
    column: Column
    finished: str | None  # the condition for a finished row, if any state is known to mean that
    has_unfinished: bool


def column_of(table: Table) -> Column | None:
    flags = [one for one in table.columns if one.type == "boolean" and _ends_with("done", one)]
    others = [one for one in table.columns if _ends_with("state", one)]
    return next(iter([*flags, *table.named("state"), *others]), None)


def find(table: Table, sample: Sample) -> States | None:
    if not (column := column_of(table)):
        return None
    values = sample.values(column)
    if column.type == "boolean" and _ends_with("done", column):
        return States(column, column.quoted, has_unfinished=True)
    if column.type in NUMBERS and _are_http_codes(table, values):
        return States(column, f"{column.quoted} is not null", has_unfinished=False)
    seen = sorted({*column.labels, *values}) if column.type in TEXTS else []
    finished = [one for one in seen if words.bare(one) in words.listed("states", "finished")]
    unfinished = any(words.bare(one) in words.listed("states", "unfinished") for one in seen)
    listed = ", ".join(map(literal, finished))
    return States(column, f"{column.quoted} in ({listed})" if finished else None, unfinished)


def _are_http_codes(table: Table, values: list[str]) -> bool:
    is_about_http = "hook" in table.name.lower() or words.has_word("machine", table.name)
    return is_about_http and "200" in values and all(100 <= float(one) < 600 for one in values)


def _ends_with(key: str, column: Column) -> bool:
    said = words.split(column.name)
    return bool(said) and said[-1] in words.listed("columns", key) and not {"not", "un"} & {*said}
