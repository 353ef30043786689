"""`erase --dry-run` and `export`, which only look."""

import base64
import io
import json
import re
import zipfile
from datetime import UTC, datetime
from itertools import groupby
from typing import IO, Any

from msgspec import Struct

from pgdrain.errors import BadArgument, NotFound
from pgdrain.operations import plain
from pgdrain.operations.erasures import BadKey, on_subject, sort_keys
from pgdrain.store import Database
from pgdrain.tasks.erase import looking
from pgdrain.tasks.erase.requests.people import People
from pgdrain.tasks.erase.requests.records import MOST_AT_ONCE
from pgdrain.tasks.erase.tree.loading import own_step

_MOST_TO_RETURN = 4 * 2**20  # Lambda returns 6 MB, and base64 takes a third more.


class Person(Struct):
    key: str
    tables: dict[str, dict[str, int]]
    obstacle: str | None


class Preview(Struct):
    subject: str
    grace: str | None
    people: list[Person]
    refused: list[BadKey]
    problems: list[str]


class TableFile(Struct):
    table: str
    file: str
    live_rows: int = 0
    archived_rows: int = 0  # They follow the live ones.


class Index(Struct):
    subject: str
    key: str
    exported_at: datetime
    tables: list[TableFile]
    problems: list[str]


class Packed(Struct):
    index: Index
    zip: str  # in base64


def preview(
    db: Database, subject: str, keys: list[str], expected: dict[str, Any] | None = None
) -> Preview:
    with on_subject(db, subject, expected) as (tx, spec, path):
        people = People(tx, spec, own_step(tx, spec))
        good, refused = sort_keys(people.read(tx, keys) if len(keys) <= MOST_AT_ONCE else None)
    with looking.look(db, spec, path, good) as found:
        counts, grace = found.counts(), str(spec.grace) if spec.grace.seconds else None
        each = [Person(key, counts.get(key, {}), found.obstacles.get(key)) for key in good]
        return Preview(subject, grace, each, refused, [*found.problems.values()])


def export_to(db: Database, subject: str, key: str, out: IO[bytes]) -> Index:
    with on_subject(db, subject) as (tx, spec, path):
        (key,), _ = sort_keys(People(tx, spec, own_step(tx, spec)).read(tx, [key]))
    with (
        looking.look(db, spec, path, [key], shows=True) as found,
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        index = Index(subject, key, datetime.now(UTC), [], [*found.problems.values()])
        for label, rows in groupby(found.rows(), key=lambda row: row[0]):
            index.tables.append(table := TableFile(label, _file_name(label)))
            with packed.open(table.file, "w", force_zip64=True) as file:
                for _, is_archived, text in rows:
                    file.write(f"{text}\n".encode())
                    table.live_rows += not is_archived
                    table.archived_rows += is_archived
        if not (index.tables or index.problems):
            raise NotFound(f"No table and no archive has a row of {subject} {key}. Check the key.")
        packed.writestr("index.json", json.dumps(plain(index), indent=2))
    return index


def export(db: Database, subject: str, key: str) -> Packed:
    """For `--stack`."""
    index = export_to(db, subject, key, out := _Limited())
    return Packed(index, base64.b64encode(out.getvalue()).decode())


class _Limited(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() > _MOST_TO_RETURN:
            raise BadArgument(
                "This export is over 4 MB, which is more than Lambda can return. Use --dsn from a "
                "machine that reaches the database."
            )
        return super().write(data)


def _file_name(label: str) -> str:
    escaped = re.sub(r"[^\w.-]", lambda m: "".join(f"%{b:02X}" for b in m[0].encode()), label)
    return f"{escaped}.jsonl"
