"""Runs that archive into a folder, and ways to read what they wrote without pgdrain."""

import csv
import gzip
import io
import json
from pathlib import Path

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from tests.support.command import call

SMALL_SPOOL = {"max_spool": "64 kB"}  # A segment then has about 16 kB.


def padding(table="t", hashes=32):
    """SQL for a column that compresses to about 18 bytes for each hash."""
    return f"""
        alter table {table} add pad text;
        update {table} set pad = (
            select string_agg(md5(id || ' ' || n), '') from generate_series(1, {hashes}) n);"""


def archive(project, database=None, **keys):
    """Applies the policy p with an archive, and runs it. Returns the run's folder."""
    project.policy(database=database, archive="archive", **keys)
    receipt = project.run()
    assert receipt["state"] == "complete", receipt
    assert receipt["archive"]["pending_bytes"] == 0
    return Path(receipt["archive"]["location"])


def opened(project, database=None, **keys):
    """Starts a run whose first manifest is written, and no more. Returns its folder."""
    project.policy(database=database, archive="archive", **keys)
    return Path(project.do("start", name="p", resume_stalled=True)["archive"]["location"])


def obstruct(folder, table="public.t"):
    """Puts a file where the table's folder belongs, which stops even root. Returns that file."""
    (folder / table).touch()
    return folder / table


def work(project):
    """One range or one archive, in this thread. False if nothing can be done now."""
    return Worker(project.db, WorkerContext()).work_on_next()


def work_until_idle(project):
    while work(project):
        pass


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def segments(folder):
    return {file["segment"] for table in manifest_of(folder)["tables"] for file in table["files"]}


def archived(folder, table="t"):
    """The rows of the files that the manifest lists, which must be all the files there are."""
    tables, rows = manifest_of(folder)["tables"], []
    listed = {folder / file["path"] for one in tables for file in one["files"]}
    assert set(folder.glob("*/*")) == listed
    for file in (file for one in tables if one["name"] == table for file in one["files"]):
        text = gzip.decompress((folder / file["path"]).read_bytes()).decode()
        own = list(csv.DictReader(io.StringIO(text, newline="")))
        assert len(own) == file["rows"]
        rows += own
    return rows


def archived_ids(folder, table="t"):
    return sorted(int(row["id"]) for row in archived(folder, table))


def contents(project, *tables):
    """Every row as text, by table."""
    query = "select whole::text from {} whole order by 1"
    return {table: project.rows(query.format(table)) for table in tables or ["t"]}


def restore(project, *arguments, exits=0):
    """The receipt of `restore`, by default of the policy p."""
    done = call(project, "restore", *(arguments or ["p"]), "--json")
    assert done.returncode == exits, done.stderr
    return json.loads(done.stdout)


def refusal(project, *arguments):
    """What a refused command says, on one line."""
    done = call(project, *arguments)
    assert done.returncode == 2, done.stdout + done.stderr
    return " ".join(done.stderr.split())


def counts(receipt):
    return receipt["rows_restored"], receipt["rows_present"]
