"""Reads and changes single rows of an archive's file, and leaves all other bytes as they are."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import IO, NamedTuple

from pgdrain.archive import files

_OTHER_BYTES = bytes(set(range(256)) - set(b'"\n'))
_FIELD = re.compile(rb',((?:"[^"]*")+|[^,]*)')
_FEW_VALUES = 8
Edit = tuple[int, bytes | None]  # a row's line, and what takes its place


class Piece(NamedTuple):
    """Some whole rows of one member."""

    first: int  # the line of its first row. The header is line 0.
    text: bytes
    rows: int
    is_plain: bool  # No value has a newline.

    def split(self) -> list[bytes]:
        parts = self.text.split(b"\n")[:-1]
        if self.is_plain:
            return parts
        rows, begun, quotes = [], [], 0
        for part in parts:
            begun.append(part)
            if not (quotes := (quotes + part.count(b'"')) % 2):
                rows.append(b"\n".join(begun))
                begun = []
        return rows

    def having(self, values: Collection[bytes] | None) -> Iterator[tuple[int, bytes]]:
        """Each row that has one of these unquoted values, and perhaps others. None means all."""
        if values is None:
            return enumerate(self.split(), self.first)
        if len(values) <= _FEW_VALUES and self.is_plain:  # Then it is quicker not to split it.
            return self._searched(values)
        sought, rows = frozenset(values), enumerate(self.split(), self.first)
        return (one for one in rows if not sought.isdisjoint(one[1].split(b",")))

    def _searched(self, values: Collection[bytes]) -> Iterator[tuple[int, bytes]]:
        text, flat = self.text, b"," + self.text.replace(b"\n", b",")
        each = (re.finditer(b",%s(?=,)" % re.escape(value), flat) for value in values)
        starts = {text.rfind(b"\n", 0, one.start()) + 1 for found in each for one in found}
        line, before = self.first, 0
        for start in sorted(starts):
            line, before = line + text.count(b"\n", before, start), start
            yield line, text[start : text.index(b"\n", start)]


class Span(NamedTuple):
    """A member's bytes, and its lines."""

    start: int
    end: int
    lines: range


def read(copy: IO[bytes], size: int, spans: list[Span]) -> Iterator[Piece]:
    """All rows after the header. It adds each member to `spans`."""
    start = line = 0
    while start < size:
        first = line
        for piece in _pieces(copy, start, line):
            line += piece.rows
            yield from [piece] if start else []
        spans.append(Span(start, start := copy.tell(), range(first, line)))


def write(copy: IO[bytes], spans: list[Span], edits: Iterator[Edit], new: IO[bytes]) -> None:
    """`edits` come in the order of their lines. Every member stays, even if it becomes empty."""
    edit = next(edits, None)
    for span in spans:
        if not (edit and edit[0] in span.lines):
            copy.seek(span.start)
            new.write(copy.read(span.end - span.start))
            continue
        compressor = files.compressor()
        for piece in _pieces(copy, span.start, span.lines.start):
            own = {}
            while edit and edit[0] < piece.first + piece.rows:
                own[edit[0] - piece.first], edit = edit[1], next(edits, None)
            new.write(compressor.compress(_edited(piece, own)))
        new.write(compressor.flush())


def with_values(row: bytes, values: Mapping[int, str | None]) -> bytes:
    """The row with other values in these places."""
    fields = _FIELD.findall(b"," + row)
    return b",".join(_field(values[n]) if n in values else old for n, old in enumerate(fields))


def needs_quotes(value: str) -> bool:
    return value in ("", "\\.") or bool(re.search('[,"\r\n]', value))


def joined(rows: Iterable[bytes]) -> bytes:
    return b"".join(row + b"\n" for row in rows)


def _field(value: str | None) -> bytes:
    if value is None:
        return b""
    return ('"{}"'.format(value.replace('"', '""')) if needs_quotes(value) else value).encode()


def _edited(piece: Piece, edits: Mapping[int, bytes | None]) -> bytes:
    if not edits:
        return piece.text
    rows = piece.split()
    for place in sorted(edits, reverse=True):
        rows[place : place + 1] = [] if (new := edits[place]) is None else [new]
    return b"\n".join([*rows, b""])


def _pieces(copy: IO[bytes], start: int, line: int) -> Iterator[Piece]:
    rest = b""
    for more in files.inflate(copy, start):
        text = rest + more
        # Without its pairs of quotes, every other stretch between two quotes lies inside a value.
        marks = text.translate(None, _OTHER_BYTES).replace(b'""', b"")
        stretches = marks.split(b'"')
        rows = sum(map(len, stretches[::2]))
        last = max((n for n in range(0, len(stretches), 2) if stretches[n]), default=-1)
        end = len(text)
        for _ in range(sum(map(len, stretches[last + 1 :])) + 1):
            end = text.rfind(b"\n", 0, end)
        if rows:
            yield Piece(line, text[: end + 1], rows, is_plain=not any(stretches[1:last:2]))
        line, rest = line + rows, text[end + 1 :] if rows else text
    if rest:
        raise EOFError
