"""The real promtool: the machine's own, or else apt's, unpacked without root.

conda-forge's `prometheus` package has only the server.
"""

import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


def find(cache):
    if program := shutil.which("promtool"):
        return program
    if not shutil.which("apt-get"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install promtool to run this.")
    program = cache / "promtool-apt"
    with (cache / "promtool-apt.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                _unpack(Path(scratch)).rename(program)
    return program


def _unpack(scratch):
    (scratch / "lists/partial").mkdir(parents=True)
    own = [f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "Debug::NoLocking=1"]
    apt = ["apt-get", "-qq", *(word for option in own for word in ("-o", option))]
    subprocess.run([*apt, "update"], check=False)  # It fails if any one source does.
    # Older releases of Debian and Ubuntu keep promtool in the server's package.
    if subprocess.run([*apt, "download", "promtool"], cwd=scratch).returncode:
        subprocess.run([*apt, "download", "prometheus"], cwd=scratch, check=True)
    (package,) = scratch.glob("*.deb")
    subprocess.run(["dpkg", "-x", package, scratch / "root"], check=True, umask=0o022)
    return scratch / "root/usr/bin/promtool"
