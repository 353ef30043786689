"""Debian's build of a program that this machine lacks, unpacked without root."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


def unpacked(cache, name, *fetches):
    """Returns the packages' root. Each of `fetches` is apt-get's arguments, tried in turn."""
    if not shutil.which("apt-get"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Install {name} to run this.")
    root = cache / f"{name}-apt"
    with (cache / f"{name}-apt.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                _unpack(Path(scratch), fetches).rename(root)
    return root


def _unpack(scratch, fetches):
    """With lists and a cache of its own, apt needs no root and changes nothing on the machine."""
    for folder in ("lists/partial", "archives/partial"):
        (scratch / folder).mkdir(parents=True)
    own = [f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "Debug::NoLocking=1"]
    apt = ["apt-get", "-qq", *(word for option in own for word in ("-o", option))]
    subprocess.run([*apt, "update"], check=False)  # It fails if any one source does.
    runs = (subprocess.run([*apt, *fetch], cwd=scratch / "archives") for fetch in fetches)
    assert any(run.returncode == 0 for run in runs)
    for package in scratch.glob("archives/*.deb"):
        subprocess.run(["dpkg", "-x", package, scratch / "root"], check=True, umask=0o022)
    return scratch / "root"
