import json
import socket
from contextlib import ExitStack

import pytest

from pgdrain_cli.sandbox.host import LOOPBACK, free_port
from tests.support.command import call
from tests.support.project import POLICY, Project

NAMES = ("eu", "us", "ap")


class Fleet:
    """Three databases. The config lies in the folder of `eu`."""

    def __init__(self, projects, monkeypatch):
        self.projects, self._monkeypatch = projects, monkeypatch
        self.eu, self.us, self.ap = projects.values()
        for name, project in projects.items():
            project.table(expired=3, live=2)
            self.point(name, project.dsn)
        self.configure()

    def point(self, name, dsn):
        self._monkeypatch.setenv(f"{name.upper()}_DSN", dsn)

    def take_down(self, name):
        self.point(name, f"postgresql://app@{LOOPBACK}:{free_port()}/down")

    def configure(self, names=NAMES, own=None, **sections):
        entries = {n: {"dsn_env": f"{n.upper()}_DSN"} | (own or {}).get(n, {}) for n in names}
        self.eu.configure(**{"databases": entries, "policies": {"p": POLICY}} | sections)

    def apply(self, *names, **sections):
        self.configure(*names, **sections)
        assert (done := self.call("apply")).returncode == 0, done.stdout + done.stderr

    def call(self, *words):
        return call(self.eu, *words)

    def json(self, *words):
        done = self.call(*words, "--json")
        return done.returncode, json.loads(done.stdout)["databases"]

    def codes(self, *words):
        """The exit code, and the code of each database's error."""
        code, each = self.json(*words)
        return code, [one.get("code") for one in each.values()]

    def values(self, query="select count(*) from t"):
        return [one.value(query) for one in self.projects.values()]


@pytest.fixture
def fleet(project, postgres, monkeypatch):
    with ExitStack() as stack:
        projects = {"eu": project}
        for name in NAMES[1:]:
            database = f"{project.database}_{name}"
            project.admin.execute(f"create database {database} owner app")
            stack.callback(project.admin.execute, f"drop database {database} with (force)")
            projects[name] = stack.enter_context(Project(postgres, database, project.folder))
        yield Fleet(projects, monkeypatch)


@pytest.fixture
def silent_dsn():
    """Of a server that accepts connections and never answers."""
    with socket.create_server((LOOPBACK, 0), backlog=128) as server:
        yield f"postgresql://app@{LOOPBACK}:{server.getsockname()[1]}/silent?connect_timeout=600"
