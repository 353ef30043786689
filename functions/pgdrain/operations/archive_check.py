"""`archive check`: reads every file of a run against its manifest."""

from collections import Counter
from tempfile import TemporaryFile

from msgspec import Struct

from pgdrain.archive import files
from pgdrain.archive.manifest import Damaged
from pgdrain.archive.store import StoreError
from pgdrain.errors import PgdrainError
from pgdrain.operations import sources
from pgdrain.store import Database


class Problem(Struct):
    file: str
    code: str
    problem: str


class Checked(Struct):
    location: str
    policy: str
    run_id: int
    state: str
    files: int
    bytes: int
    rows: dict[str, int]
    problems: list[Problem]


def check(db: Database, run: str | None = None, source: str | None = None) -> Checked:
    try:
        if run is None and source is not None:  # This needs no database.
            location, manifest = sources.at(source)
        else:
            ((location, manifest),) = sources.find(db, run, source)
    except Damaged as error:  # For this command, that is a finding and not a refusal.
        raise PgdrainError(str(error), code=error.code) from None
    rows, problems = Counter[str](), []
    listed = [(table, file) for table in manifest.tables for file in table.files]
    for table, file in listed:
        changed = f" ({', '.join(table.changed)})" if table.changed else ""
        rows[table.label + changed] += file.rows
        try:
            with TemporaryFile() as copy:
                files.fetch(location, file, copy)
        except (Damaged, StoreError) as error:
            problems.append(Problem(file.path, error.code, str(error)))
    about = manifest.policy, manifest.run_id, manifest.state
    size = sum(f.bytes for _, f in listed)
    return Checked(location, *about, len(listed), size, dict(rows), problems)
