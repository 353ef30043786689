"""The sandbox's Postgres, with what only tests need: its data in memory, and a replica."""

import shutil
from pathlib import Path
from unittest import mock

from pgdrain_cli.sandbox import host, postgres

_MEMORY, _ENOUGH_BYTES = Path("/dev/shm"), 8 * 2**30


class Postgres(postgres.Postgres):
    def __enter__(self):
        """Every test copies a database, which is much quicker in memory."""
        has_room = _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > _ENOUGH_BYTES
        root = _MEMORY if has_room else host.temporary_root()
        with mock.patch.object(host, "temporary_root", return_value=root):
            return super().__enter__()

    @property
    def has_icu(self):
        """Whether collations such as "en-x-icu" exist. conda-forge builds 14 to 16 without."""
        return self.version >= 17

    def replica(self):
        """A streaming standby of this server, open for reads. Enter it with `with`."""
        return _Standby(self)


class _Standby(Postgres):
    def __init__(self, primary):
        super().__init__(primary.version, primary.settings)
        self._primary = primary

    def _create(self):
        source = f"--dbname={self._primary.dsn()}"
        self._run("pg_basebackup", source, "--write-recovery-conf", "--checkpoint=fast")
