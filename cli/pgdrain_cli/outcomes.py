"""What a command has to show, and how those of a fleet's databases become one."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import psycopg

from pgdrain.errors import Code, PgdrainError, count, first_few
from pgdrain.operations import explain
from pgdrain_cli.render.text import printable, together, wrapped

Summary = Callable[[dict[str, Any]], Iterable[str]]  # It gets None for a database that failed.


class Outcome(NamedTuple):
    result: Any  # for --json
    text: str  # for people
    exit_code: int = 0
    is_error: bool = False
    csv: str | None = None


def as_error(error: Exception) -> PgdrainError:
    """It raises one that is no fault of the user's or of a database."""
    if isinstance(error, psycopg.Error):
        return explain(error)
    if isinstance(error, PgdrainError):
        return error
    raise error


def of_an_error(error: Exception) -> Outcome:
    known = as_error(error)
    result = known.as_json() | {"exit_code": known.exit_code}
    return Outcome(result, printable(str(known)), known.exit_code, is_error=True)


def combined(each: Mapping[str, Outcome], changes: bool, summary: Summary | None = None) -> Outcome:
    """`changes` says that the command changes something. Exit code 2 then means that it has not."""
    results = {name: one.result for name, one in each.items() if not one.is_error}
    errors = [one for one in each.values() if one.is_error]
    causes = [one for one in errors if one.result["code"] != Code.NOT_TRIED]
    codes = {each[name].exit_code for name in results} | {one.exit_code for one in causes}
    would_be_refused = not changes and any(each[name].exit_code == 2 for name in results)
    is_refused = codes == {2} or would_be_refused
    exit_code = 2 if is_refused else int(any(codes) or bool(errors))
    lines = list(together({name: one.text for name, one in each.items()}))
    lines += [*summary(dict.fromkeys(each) | results), ""] if summary and results else []
    lines += _verdict(each, changes) if len(each) > 1 else []
    whole = (causes or errors)[0].result | {"exit_code": exit_code} if not results else {}
    return Outcome(
        whole | {"databases": {name: one.result for name, one in each.items()}},
        "\n".join(lines).rstrip(),
        exit_code,
        is_error=not results,
        csv=_one_sheet({name: one.csv for name, one in each.items() if one.csv is not None}),
    )


def _verdict(each: Mapping[str, Outcome], changes: bool) -> Iterator[str]:
    missed = [name for name, one in each.items() if one.is_error]
    reached = [name for name in each if name not in missed]
    if missed:
        share, names = f"{len(reached)} of {len(each)} databases", ", ".join(missed)
        yield from wrapped(
            f"Done in {share}. Not done in {names}." if changes else f"It failed in {names}."
        )
    elif changes:
        yield f"Done in all {count(len(each), 'database')}."
    if troubled := [name for name in reached if each[name].exit_code]:
        yield from wrapped(f"A person is needed in {first_few(troubled, 10)}.")


def _one_sheet(sheets: Mapping[str, str]) -> str | None:
    """With the database as its first column."""
    writer = csv.writer(whole := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n")
    for place, (name, text) in enumerate(sheets.items()):
        heads, *rows = csv.reader(io.StringIO(text))
        writer.writerows([["database", *heads]] * (not place) + [[name, *row] for row in rows])
    return whole.getvalue() or None
