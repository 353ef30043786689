"""`archive check`: reads every file of a run against its manifest."""

from tempfile import TemporaryFile
from typing import Any

from pgdrain.archive import files
from pgdrain.archive.manifest import Damaged
from pgdrain.archive.stores import StoreError
from pgdrain.errors import PgdrainError
from pgdrain.operations import sources
from pgdrain.store import Database


def check(db: Database, run: str | None = None, source: str | None = None) -> dict[str, Any]:
    try:
        if run is None and source is not None:  # This needs no database.
            location, manifest = sources.at(source)
        else:
            ((location, manifest),) = sources.find(db, run, source)
    except Damaged as error:  # For this command, that is a finding and not a refusal.
        raise PgdrainError(str(error), code=error.code) from None
    rows: dict[str, int] = {}
    problems = []
    listed = [(table, file) for table in manifest.tables for file in table.files]
    for table, file in listed:
        rows[table.label] = rows.get(table.label, 0) + file.rows
        try:
            with TemporaryFile() as copy:
                members = files.fetch(location, file, copy)
                files.check_rows(location, file, files.text_of(copy, members))
        except (Damaged, StoreError) as error:
            problems.append({"file": file.path, "code": error.code, "problem": str(error)})
    return {
        "location": location,
        "policy": manifest.policy,
        "run_id": manifest.run_id,
        "state": manifest.state,
        "files": len(listed),
        "bytes": sum(file.bytes for _, file in listed),
        "rows": rows,
        "problems": problems,
    }
