"""The earlier releases, installed from git history, beside the code of this checkout."""

import json
import os
import subprocess
import sys
from functools import cache

import pytest
from uv import find_uv_bin

from tests.infra.templates import ROOT
from tests.upgrade.support import FIRST, SECOND

CONNECT = """
import os
from pgdrain.store.database import Database
db = Database(os.environ["PGDRAIN_DSN"])
"""
CALL_HANDLER = """
import importlib, json, sys
from pgdrain_cli.sandbox.poller import LambdaContext
handler = importlib.import_module(f"pgdrain.handlers.{sys.argv[1]}").handler
print(json.dumps(handler(json.load(sys.stdin), LambdaContext(360))))
"""


@pytest.fixture(scope="session")
def site_of(tmp_path_factory):
    """Gives the folder of a release's packages. They share this environment's dependencies."""
    return cache(lambda commit: install(commit, tmp_path_factory.mktemp(commit)))


def install(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"This test needs a full clone: {archive.stderr}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    command = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--compile-bytecode"]
    site = folder / "site"
    subprocess.run([*command, "--python", sys.executable, "--target", site, folder], check=True)
    return site


class OldCode:
    def __init__(self, project, commit, site):
        self.commit, self._project = commit, project
        self._env = {"PYTHONPATH": str(site), "PGDRAIN_DSN": project.dsn}

    def pgdrain(self, *arguments):
        return self._project.pgdrain(*arguments, env=self._env)

    def succeeds(self, *arguments):
        done = self.pgdrain(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr

    def spawn(self, *arguments, **options):
        return self._project.spawn(*arguments, env=self._env, **options)

    def python(self, script, *arguments, given=None):
        """For what no command stops at. The script finds the database in `db`."""
        return subprocess.run(
            [sys.executable, "-P", "-c", CONNECT + script, *arguments],
            input=given,
            cwd=self._project.folder,
            env=os.environ | self._env,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def handler(self, name, event):
        """Its answer, or None if it raised an error."""
        done = self.python(CALL_HANDLER, name, given=json.dumps(event))
        assert done.returncode == 0 or "Upgrade pgdrain" in done.stderr, done.stderr
        return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(params=[FIRST, SECOND])
def old(request, project, site_of):
    return OldCode(project, request.param, site_of(request.param))
