"""Compares an archive with the rows that went. It uses S3, gzip and SQL, and none of pgdrain."""

import gzip
import hashlib
import json
import uuid
from collections import Counter
from contextlib import contextmanager

BUCKET, MANIFEST, FILE = "chaos", "/manifest.json", ".csv.gz"
MAX_SPOOL = "64 kB"  # A file then holds about three batches.
FIGURES = ("rows archived", "files archived", "files sent again", "rows restored")
MUST_BE_ZERO = (
    "deleted rows not in the archive",
    "archived rows doubled or not deleted",
    "manifests missing, extra or not complete",
    "files that differ from the manifest",
    "files sent again with other bytes",
    "batches left in the spool",
    "rows that differ after the restore",
)


@contextmanager
def expected(rig, tables, unlinked=()):
    """Copies the tables as they are before the run. Those that are `unlinked` lose no row."""
    rig.s3.create_bucket(Bucket=BUCKET)
    rig.project.sql("create schema original; create schema archived")
    for table in [*tables, *unlinked]:
        rig.project.sql(f"create table original.{table} as table {table}")
        rig.project.sql(f"create table archived.{table} (like {table})")
    yield Archive(rig, [*tables, *unlinked])
    rig.project.sql("drop schema original, archived cascade")


class Archive:
    def __init__(self, rig, tables):
        self._rig, self._project, self._tables = rig, rig.project, tables
        self._prefix = uuid.uuid4().hex[:12]
        self.url = f"s3://{BUCKET}/{self._prefix}"

    def count(self):
        files = self.objects()
        manifests = {key: json.loads(files.pop(key)) for key in [*files] if key.endswith(MANIFEST)}
        states = [manifest["state"] for manifest in manifests.values()]
        listed = Counter(
            (
                key.removesuffix(MANIFEST) + "/" + file["path"],
                f"{table['schema']}.{table['name']}",
                file["rows"],
                file["bytes"],
                file["sha256"],
            )
            for key, manifest in manifests.items()
            for table in manifest["tables"]
            for file in table["files"]
        )
        found = Counter(self._load(key, data) for key, data in files.items())
        sent = [
            hashes
            for key, hashes in list(self._rig.proxy.puts.items())
            if key.startswith(self._prefix) and not key.endswith(MANIFEST)
        ]
        gone, kept = "(table original.{0} except all table public.{0})", "table archived.{0}"
        return {
            "rows archived": self._rows(kept),
            "files archived": len(files),
            "files sent again": sum(len(hashes) > 1 for hashes in sent),
            "deleted rows not in the archive": self._rows(f"{gone} except all {kept}"),
            "archived rows doubled or not deleted": self._rows(f"{kept} except all {gone}"),
            "manifests missing, extra or not complete": int(states != ["complete"]),
            "files that differ from the manifest": len(
                {key for key, *_ in (listed - found) + (found - listed)}
            ),
            "files sent again with other bytes": sum(len(set(hashes)) > 1 for hashes in sent),
            "batches left in the spool": self._project.value("select count(*) from pgdrain.spool"),
        }

    def count_restored(self):
        then, now = "table original.{0}", "table public.{0}"
        differing = self._rows(f"({then} except all {now}) union all ({now} except all {then})")
        return {"rows that differ after the restore": differing}

    def objects(self):
        s3 = self._rig.s3
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=self._prefix)
        keys = [one["Key"] for page in pages for one in page.get("Contents", [])]
        return {key: s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}

    def _load(self, key, data):
        """Returns what the manifest must say of the file."""
        folder, text = key.split("/")[-2], gzip.decompress(data)
        label = folder.partition(".changed-")[0]
        if label != folder:  # Its last column has the value that was written, and the rest the row.
            text = b"".join(line.rpartition(b",")[0] + b"\n" for line in text.splitlines())
        table, columns = label.removeprefix("public."), text.partition(b"\n")[0].decode()
        with self._project.admin.cursor() as cursor:
            statement = f"copy archived.{table} ({columns}) from stdin (format csv, header)"
            with cursor.copy(statement) as copy:
                copy.write(text)
            return key, label, cursor.rowcount, len(data), hashlib.sha256(data).hexdigest()

    def _rows(self, query):
        counts = (f"select count(*) from ({query.format(table)}) found" for table in self._tables)
        return sum(map(self._project.value, counts))
