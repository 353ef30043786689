"""Reads the values of `--file`, as people, spreadsheets and psql save them.

A misread value is not held or not erased, so a line that can be read in two ways is refused.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import click

from pgdrain.errors import BadArgument
from pgdrain.operations.exemptions import MOST_BYTES, MOST_VALUES

_LONGEST_LINE = 10 * MOST_BYTES  # This leaves room for quotes, padding and empty cells.
_MOST_LINES = 4 * MOST_VALUES  # This leaves room for empty lines.
_IN_MEMORY_BYTES = 32 * 2**20
_TOO_MANY = f"is past the limit of {MOST_VALUES:,} values for a column"
_MARK_THE_ROWS = "Mark the rows in a column, and exempt them by that."
_VERBATIM = "If each line is a value exactly as it stands, add --verbatim."

# One cell, in quotes or bare, and then any number of empty cells.
_CELL = re.compile(r'(?:"(?P<quoted>(?:[^"]|"")*+)"|(?P<bare>[^",;|\t]*+))(?:[\s,;](?:"")?)*+')
_RULE = re.compile(r"[-─]{3,}")
_FOOTER = re.compile(r"\((\d+) \w+\)")  # psql translates "(2 rows)".
_NUMBER = re.compile(r"-?\d+")
_REFORMATTED = re.compile(
    r"""(?!\d+(\.[12]\d\d){3}$)[-+]?\d{1,3}([,.'\u2019\s]\d{3})+([.,]\d+)?  # 1,234, not an IP
      | [-+]?\d(([.,]\d+)?[eE][-+]|[.,]\d+[eE])\d+                          # 1.2E+07
      | [-+]?\d+[.,]0+                                                      # 12.0
      | \d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?(\s.*)?                              # 01/02/24
      | \#(N/A|[A-Z/0]+[!?]|\#+)                                            # a formula's error
    """,
    re.VERBOSE,
)
# Other quotation marks, the mark of a list's item, or columns that are aligned with spaces.
_DECORATED = re.compile(r"^['`\u2018-\u201e«»]|^([-*•]|\d+[.)])\s|\s\s")


class _Line(NamedTuple):
    file: str
    number: int
    text: str

    def refusal(self, fault: str, cure: str) -> BadArgument:
        shown = self.text if len(self.text) <= 60 else f"{self.text[:60]}…"
        return BadArgument(f"--file: line {self.number} of {self.file}, {shown!r}, {fault}. {cure}")


file_option = click.option(
    "--file",
    "files",
    multiple=True,
    metavar="FILE",
    help="Also take the values of this UTF-8 file: a list, one column of CSV, or psql's output. "
    "A hyphen means standard input.",
)
verbatim_option = click.option(
    "--verbatim", is_flag=True, help="Take each line of a --file exactly as it stands."
)


def read(files: Sequence[str], *headers: str, verbatim: bool = False) -> list[str]:
    """`headers` are the names that a first line may have in place of a value.

    Values wait on disk until all are counted, so too many of them cannot fill the memory.
    """
    total = 0
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as counted:
        for name in files:
            before, lines = total, _lines(name)
            found = ((line, line.text) for line in lines) if verbatim else _values(lines, headers)
            for line, value in found:
                if (total := total + 1) > MOST_VALUES:
                    raise line.refusal(_TOO_MANY, _MARK_THE_ROWS)
                if len(encoded := value.encode()) > MOST_BYTES:
                    raise _too_long(line)
                counted.write(encoded + b"\n")
            if total == before:
                raise BadArgument(f"--file: {name} has no value. Put one on each line.")
        counted.seek(0)
        return [value[:-1].decode() for value in counted]


def _lines(name: str) -> Iterator[_Line]:
    """Those that are not empty."""
    try:
        with click.open_file(name, encoding="utf-8-sig") as file:
            for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                line = _Line("standard input" if name == "-" else name, number, text.rstrip("\n"))
                if "\0" in text:
                    raise line.refusal("has a NUL character", "Save the file as UTF-8 text.")
                if len(text) == _LONGEST_LINE:
                    raise _too_long(line)
                if number > _MOST_LINES:
                    raise line.refusal(_TOO_MANY, _MARK_THE_ROWS)
                if line.text:
                    yield line
    except UnicodeDecodeError:
        raise BadArgument(f"--file: {name} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise BadArgument(f"--file: cannot read {name}: {error.strerror}. Check it.") from None


def _too_long(line: _Line) -> BadArgument:
    return line.refusal(f"has over {MOST_BYTES:,} bytes", "Put one value on each line.")


def _values(lines: Iterable[_Line], headers: Sequence[str]) -> Iterator[tuple[_Line, str]]:
    rows = (line for line in lines if not line.text.isspace())
    top = list(islice(rows, 2))
    is_psql = len(top) == 2 and _RULE.fullmatch(top[1].text.strip())
    found = _printed(rows) if is_psql else _cells(chain(top, rows), headers)
    for count, (line, value) in enumerate(found):
        if footer := _FOOTER.fullmatch(value):
            if int(footer[1]) != count:
                raise line.refusal(
                    f"does not match the number of values above it, which is {count:,}",
                    "Export them again, without NULL, empty values or values of several lines.",
                )
            if after := next(found, None):
                raise after[0].refusal("comes after psql's count of rows", "Remove it.")
            return
        if _RULE.fullmatch(value):
            raise line.refusal("is a rule below more than a header", "Remove the title above.")
        yield line, value


def _printed(lines: Iterable[_Line]) -> Iterator[tuple[_Line, str]]:
    """Under its rule, psql prints each value as it is. It pads only numbers, on their left."""
    for line in lines:
        value = line.text.strip()
        if line.text.removeprefix(" ") != value and not _NUMBER.fullmatch(value.replace(".", "")):
            raise line.refusal(
                "has spaces that psql does not add, so they may be part of the value",
                "Remove them, or export the values as CSV with FORCE_QUOTE.",
            )
        yield line, value


def _cells(lines: Iterable[_Line], headers: Sequence[str]) -> Iterator[tuple[_Line, str]]:
    """The values below the header, if there is one."""
    cells = ((line, value) for line in lines if (value := _cell(line)))
    if not (first := next(cells, None)):
        return
    column = next((one for one in headers if _as_a_name(one) == _as_a_name(first[1])), headers[0])
    header, last = _as_a_name(column), first[0]
    if not (has_header := _as_a_name(first[1]) == header):
        yield first
    # A first line is in doubt if it is the only text above numbers, or the only phrase and apart.
    is_only_text, is_only_phrase = not _NUMBER.fullmatch(first[1]), " " in first[1]
    for line, value in cells:
        if _as_a_name(value) == header:
            raise line.refusal(
                "is the column's name, but is not the first line",
                f"Remove any title above the header, or a second header. {_VERBATIM}",
            )
        if _has_empty_cells(line) != _has_empty_cells(first[0]) and not _NUMBER.fullmatch(value):
            raise line.refusal(
                f"does not end as line {first[0].number} does, so a comma or semicolon at the end "
                "may be part of a value",
                "Remove that mark, or put its value in double quotes.",
            )
        is_apart = last is not first[0] or line.number > last.number + 1
        is_only_text = is_only_text and bool(_NUMBER.fullmatch(value))
        is_only_phrase, last = is_only_phrase and is_apart and " " not in value, line
        yield line, value
    if not has_header and last is not first[0] and (is_only_text or is_only_phrase):
        raise first[0].refusal(
            "looks like a title or the header of another column",
            f"Remove it or, if it is a value, put the header {column} above it.",
        )


def _has_empty_cells(line: _Line) -> bool:
    return line.text.rstrip().removesuffix('""').endswith((",", ";"))


def _as_a_name(text: str) -> str:
    return text.strip('" ').casefold().replace(" ", "_")


def _cell(line: _Line) -> str:
    """The line's only value, which is empty if all of its cells are."""
    if (text := line.text.strip()) == '""':
        raise line.refusal(
            "is either an empty cell or the empty text",
            "Remove it. To hold the empty text, give '' on the command line.",
        )
    cell = _CELL.fullmatch(text)
    if not cell or _DECORATED.search(bare := (cell["bare"] or "").strip()):
        raise line.refusal(
            "is not one plain value",
            f"Keep one column only, and put a value with such marks in double quotes. {_VERBATIM}",
        )
    value = bare or (cell["quoted"] or "").replace('""', '"')
    if _REFORMATTED.fullmatch(value.strip()):
        raise line.refusal(
            "may have been reformatted by a spreadsheet",
            f"Export the column as text, as the database has it. {_VERBATIM}",
        )
    if not value.replace("\t", "").isprintable():
        raise line.refusal("has an invisible character", f"Remove that. {_VERBATIM}")
    return value
