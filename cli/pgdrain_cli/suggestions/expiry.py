"""Writes the config keys that say when a table's rows expire, and that keep unfinished work."""

from typing import Any, NamedTuple

from pgdrain.store import literal
from pgdrain.tasks.drain.planning.times import TIMES
from pgdrain_cli.suggestions import words
from pgdrain_cli.suggestions.sample import Sample
from pgdrain_cli.suggestions.schema import TEXTS, Column, Table
from pgdrain_cli.suggestions.times import Meaning, Time


class States(NamedTuple):
    column: Column
    finished: str | None  # the condition for a finished row, if any state is known to mean that
    has_unfinished: bool


def state_column(table: Table) -> Column | None:
    named = words.listed("columns", "state")
    done = words.listed("columns", "done")
    flags = (c for c in table.columns if c.type == "boolean" and done & _last_word(c))
    return next(flags, None) or next((c for c in table.columns if named & _last_word(c)), None)


def _last_word(column: Column) -> set[str]:
    said = words.split(column.name)
    return set() if {"not", "un"} & set(said) else set(said[-1:])


def states(table: Table, sample: Sample) -> States | None:
    if not (column := state_column(table)):
        return None
    if column.type == "boolean" and words.listed("columns", "done") & _last_word(column):
        return States(column, column.quoted, has_unfinished=True)
    seen = sorted({*column.labels, *sample.values(column)}) if column.type in TEXTS else []
    finished = [one for one in seen if words.bare(one) in words.listed("states", "finished")]
    unfinished = any(words.bare(one) in words.listed("states", "unfinished") for one in seen)
    listed = ", ".join(map(literal, finished))
    return States(column, f"{column.quoted} in ({listed})" if finished else None, unfinished)


def is_edited(best: Time, touched: Time, sample: Sample) -> bool:
    """Whether many rows changed well after they were made. An empty sample cannot rule it out."""
    if not sample.rows or best is touched or len(best.seconds) != len(touched.seconds):
        return bool(touched.seconds) or not sample.rows
    later = sum(b - a > 60 for a, b in zip(best.seconds, touched.seconds, strict=True))
    return later > 0.05 * sample.rows


def keys(found: list[Time], sample: Sample, ends: States | None) -> tuple[dict[str, Any], str]:
    """The keys, and a sentence on them. With `ends`, only rows in a finished state go."""
    best = found[0]
    finished, touched = (first(found, one) for one in (Meaning.FINISHED, Meaning.TOUCHED))
    made: dict[str, Any] = {}
    if best.meaning is Meaning.EXPIRY:
        return _column(best), f"Each row says in {best.column.quoted} when it expires."
    if finished and ends and _can_combine(best, finished):
        made = _combined("coalesce", finished, best)
        said = f"A row's age counts from {finished.column.quoted}, or else {best.column.quoted}."
    elif finished and (finished.column.may_be_null or best.meaning is not Meaning.PARTITION_KEY):
        made = _column(finished)
        said = f"A row's age counts from {finished.column.quoted}, and a row without it stays."
    elif touched and is_edited(best, touched, sample) and best is not touched:
        both = _can_combine(best, touched)
        made = _combined("greatest", best, touched) if both else _column(touched)
        said = f"A row's age counts from its last change, in {touched.column.quoted}."
    else:
        made, said = _column(best), f"A row's age counts from {best.column.quoted}."
    if ends and ends.finished:
        made["where"] = ends.finished
        said += f" Only rows whose {ends.column.quoted} says that they are finished go."
    return made, said


def first(found: list[Time], meaning: Meaning) -> Time | None:
    return next((one for one in found if one.meaning is meaning), None)


def _can_combine(a: Time, b: Time) -> bool:
    return a is not b and (a.column.type, a.unit) == (b.column.type, b.unit) and not a.is_text


def _combined(function: str, a: Time, b: Time) -> dict[str, str]:
    return {"expression": f"{function}({a.column.quoted}, {b.column.quoted})", **_read_as(a)}


def _column(time: Time) -> dict[str, str]:
    if time.is_text:
        return {"expression": f"{time.column.quoted}::timestamptz"}
    return {"column": time.column.quoted, **_read_as(time)}


def _read_as(time: Time) -> dict[str, str]:
    if time.unit:
        return {"column_unit": time.unit}
    return {} if time.column.type == TIMES[0] else {"column_timezone": "UTC"}
