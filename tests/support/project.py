"""A user's database and config, with pgdrain's functions and its command pointed at them."""

import json
import os
import subprocess
import sys

import psycopg

from pgdrain import config
from pgdrain.engine import settling
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.scheduler.tick import tick
from pgdrain.hosts.standalone import serving
from pgdrain.operations import perform, plain
from pgdrain.operations.apply import apply
from pgdrain.store import Database

POLICY = {"table": "t", "column": "at", "keep": "30 days"}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


class Project:
    """pgdrain connects as the ordinary role `app`; the test looks on as a superuser."""

    def __init__(self, postgres, database, folder):
        self.postgres, self.database, self.folder = postgres, database, folder
        self.dsn = postgres.dsn(database, "app")
        self.db = Database(self.dsn)
        self._admin = None
        self._opened, self._processes = [], []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._processes:
            process.kill()
            process.wait()
        for connection in [self.db, *self._opened]:
            connection.close()

    def connect(self, user="app", autocommit=False):
        """Another session, as the application's would be."""
        options = "-c timezone=UTC -c datestyle=ISO -c search_path=public"
        dsn = self.postgres.dsn(self.database, user)
        self._opened.append(psycopg.connect(dsn, autocommit=autocommit, options=options))
        return self._opened[-1]

    @property
    def admin(self):
        if self._admin is None or self._admin.closed:
            self._admin = self.connect("postgres", autocommit=True)
        return self._admin

    def sql(self, script):
        """Runs a script as `app`. THIS_DATABASE stands for the database's name."""
        script = script.replace("THIS_DATABASE", self.database)
        self.admin.execute(f"set role app; {script}; reset role")

    def rows(self, query, *params):
        return self.admin.execute(query, params or None).fetchall()

    def value(self, query, *params):
        return self.rows(query, *params)[0][0]

    def table(self, expired, live):
        """The table t (id, at), with the expired rows first."""
        self.sql(f"""
            create table t (id int primary key, at timestamptz);
            insert into t select g, case when g <= {expired}
                then '2020-01-01Z'::timestamptz + g * interval '1 s' else now() end
            from generate_series(1, {expired + live}) g""")

    def configure(self, **sections):
        """Writes pgdrain.toml, from policies={name: keys}, jobs={name: keys} and database=keys."""
        lines = [f"{name} = {toml(value)}\n" for name, value in sections.items()]
        (self.folder / "pgdrain.toml").write_text("".join(lines), encoding="utf-8")

    def apply(self, **sections):
        self.configure(**sections)
        return plain(apply(self.db, config.load(self.folder / "pgdrain.toml")))

    def policy(self, database=None, **keys):
        """Applies a config whose one policy is `p`, on t.at."""
        return self.apply(policies={"p": POLICY | keys}, database=database or {})

    def do(self, operation, **arguments):
        """An operation in this process, as in do("pause", run="p")."""
        return perform(self.db, operation, arguments)

    def receipt(self, run="p"):
        return self.do("status", run=str(run))

    def tick(self):
        tick(self.db)

    def run(self, name="p", workers=2, **arguments):
        """What `pgdrain run` does, in this process. Returns the receipt."""
        run_id = self.do("start", name=name, resume_stalled=True, **arguments)["run_id"]

        def goes_on():
            settling.settle(self.db, run_id)
            return self.receipt(run_id)["state"] in ("running", "draining")

        serving.finish_run(self.db, workers, WorkerContext(only_run=run_id), goes_on)
        return self.receipt(run_id)

    def travel(self, interval):
        """Moves both of pgdrain's clocks on. now() in the test's own SQL stays where it is."""
        self.admin.execute("create table if not exists pgdrain.travelled (by interval)")
        self.admin.execute("insert into pgdrain.travelled values (%s)", [interval])
        total = self.value("select sum(by)::text from pgdrain.travelled")
        self.admin.execute(f"""
            create or replace function pgdrain.now() returns timestamptz language sql stable
            as $$ select pg_catalog.statement_timestamp() + interval '{total}' $$;
            create or replace function pgdrain.worker_now() returns timestamptz language sql stable
            as 'select pgdrain.now()'""")

    def spawn(self, *arguments, env=None, **options):
        """The real command in a process of its own, which is killed when the test ends."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        self._processes.append(
            subprocess.Popen(
                [sys.executable, "-P", "-m", "pgdrain_cli", *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | {"PGDRAIN_DSN": self.dsn} | (env or {}),
                **options,
            )
        )
        return self._processes[-1]

    def pgdrain(self, *arguments, env=None):
        process = self.spawn(*arguments, env=env)
        out, err = process.communicate(timeout=120)
        assert "Traceback" not in out + err, err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)
