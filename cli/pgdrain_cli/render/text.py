"""Lines, tables and figures that fit 80 columns and need no colour."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime

from pgdrain.engine.advice import Step
from pgdrain.errors import Notice

WIDTH = 80
COMMAND_SUFFIX = ContextVar("COMMAND_SUFFIX", default="")
EXACT = "%Y-%m-%d %H:%M:%S UTC"  # a form for `moment`
_LABEL = 12
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Names, keys and errors come from users' data, which must not drive the terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return " ".join(text.split())


def wrapped(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Only the first line is prose. Any others stay whole, so that they can be copied."""
    text, *whole = text.split("\n")
    indent = " " * len(first) if rest is None else rest
    lines = textwrap.wrap(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [*lines, *(indent + line for line in whole)]


def field(label: str, text: str | None, sql: str | None = None) -> Iterator[str]:
    """A labelled paragraph, if there is text. `sql` gets one line at its end, to be copied."""
    yield from wrapped((text or "").removesuffix(sql or ""), f"  {label:<{_LABEL - 2}}")
    if sql:
        yield " " * _LABEL + sql


def fields(label: str, texts: Iterable[str]) -> Iterator[str]:
    """Several paragraphs under one label."""
    for place, text in enumerate(texts):
        yield from field("" if place else label, text)


def drawn(label: str, lines: Iterable[str]) -> Iterator[str]:
    """The same for lines that must keep their shape, as a tree's do."""
    return (f"  {'' if place else label:<{_LABEL - 2}}{line}" for place, line in enumerate(lines))


def notices(label: str, some: Iterable[Notice]) -> Iterator[str]:
    for notice in some:
        yield from field(label, notice.text, notice.sql)


def advice(step: Step) -> Iterator[str]:
    """The command is never broken across lines, so that it can be copied."""
    lines, command = list(field("next", step.advice + ":")), step.command + COMMAND_SUFFIX.get()
    if len(lines[-1]) + len(command) < WIDTH:
        yield from [*lines[:-1], f"{lines[-1]} {command}"]
    else:
        yield from [*lines, " " * _LABEL + command]


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A first cell that is too wide gets a line of its own."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[0] = max(min(widths[0], WIDTH - sum(widths[1:]) - 2 * len(widths[1:])), 8)
    for first, *cells in rows:
        if len(first) > widths[0]:
            yield first
            first = ""
        yield "  ".join(c.ljust(w) for c, w in zip([first, *cells], widths, strict=True)).rstrip()


def together(texts: Mapping[str, str]) -> Iterator[str]:
    """Each text once, under the names of all the databases that have it."""
    names = defaultdict(list)
    for name, text in texts.items():
        names[text].append(name)
    for text in filter(None, names):
        yield from [*wrapped(", ".join(names[text]), "== "), text, ""]


def some(lines: Sequence[str], most: int = 10, total: int = 0) -> list[str]:
    """`total` counts them all, where `lines` may be only the first."""
    left_out = max(total, len(lines)) - most
    if left_out <= 0:
        return list(lines)
    listed = f"the first {len(lines):,}" if total > len(lines) else "them"
    return [*lines[:most], f"and {left_out:,} more (--json lists {listed})"]


def listed(names: Iterable[str], last_word: str = "and") -> str:
    *others, last = names
    return f"{', '.join(others)} {last_word} {last}" if others else last


def moment(at: datetime | None, form: str = "%Y-%m-%d %H:%M") -> str:
    return at.astimezone(UTC).strftime(form) if at else "-"


def span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 10_240:
            return f"{count:,.0f} {unit}"
        count /= 1024
    return f"{count:,.0f} TB"
