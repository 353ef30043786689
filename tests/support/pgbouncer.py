"""A real PgBouncer on loopback: the machine's own, or else apt's, unpacked without root."""

import os
import shutil
from contextlib import contextmanager

from pgdrain_cli.sandbox.guardian import Guardian
from pgdrain_cli.sandbox.host import LOOPBACK, free_port
from tests.support import apt

SETTINGS = """
[databases]
* = host={host} port={server_port}
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


@contextmanager
def pgbouncer(postgres):
    """Yields its port. It deals out two server connections in turn, a transaction at a time."""
    program, environment = _find(cache=postgres.program("postgres").parents[2])
    with Guardian(unprivileged=True) as guardian:
        port = free_port()
        settings = SETTINGS.format(host=LOOPBACK, port=port, server_port=postgres.port)
        for name, text in {"pgbouncer.ini": settings, "users": '"app" ""\n'}.items():
            (guardian.folder / name).write_text(text)
            (guardian.folder / name).chmod(0o644)
        pooler = guardian.spawn([program, "pgbouncer.ini"], environment)
        pooler.wait_until(lambda: "process up" in pooler.output())
        yield port


def _find(cache):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    if program := shutil.which("pgbouncer", path=path):
        return program, {}
    fetch = ["install", "--download-only", "--no-install-recommends", "pgbouncer"]
    root = apt.unpacked(cache, "pgbouncer", fetch)
    libraries = {str(library.parent) for library in root.rglob("lib*.so*")}
    return root / "usr/sbin/pgbouncer", {"LD_LIBRARY_PATH": os.pathsep.join(libraries)}
