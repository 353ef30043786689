"""One framework's database, with its programs and pgdrain pointed at it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import psycopg

from pgdrain_cli.sandbox.aws import isolated_environment
from pgdrain_cli.sandbox.host import LOOPBACK
from tests.support.postgres import Postgres

PROGRAMS = Path(__file__).parent / "programs"
_ENVIRONMENTS = Path(__file__).parents[2] / ".tools/frameworks"


@dataclass(frozen=True)
class Site:
    server: Postgres
    database: str
    environment: str
    folder: Path

    def create(self, template="template1"):
        with psycopg.connect(self.server.dsn(), autocommit=True) as admin:
            admin.execute(f"create database {self.database} template {template}")

    def copy(self):
        made = replace(self, database=f"{self.database}_copy")
        made.create(self.database)
        return made

    def sql(self, script):
        """Returns the first column of the first statement's rows, if it has any."""
        with psycopg.connect(self.server.dsn(self.database), options="-c timezone=UTC") as admin:
            cursor = admin.execute(script)
            return [row[0] for row in cursor] if cursor.description else []

    def program(self, name, *arguments):
        """Runs a program of the framework's own environment."""
        return self._run([_ENVIRONMENTS / self.environment / "bin" / name, *arguments])

    def pgdrain(self, *arguments, role="postgres"):
        place = ["--json", "--dsn", self.server.dsn(self.database, role)]
        return json.loads(self._run([sys.executable, "-m", "pgdrain_cli", *arguments, *place]))

    def _run(self, command):
        address = f"postgres@{LOOPBACK}:{self.server.port}/{self.database}"
        isolated = isolated_environment(f"http://{LOOPBACK}:{self.server.port}")
        # Nothing of the user's own Airflow, Django or libpq settings may lead to another database.
        env = {name: value for name, value in isolated.items() if name.startswith("AWS_")} | {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "DATABASE_ADDRESS": address,
            "AIRFLOW_HOME": str(self.folder / "airflow"),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"postgresql+psycopg2://{address}",
            "AIRFLOW__CORE__DAGS_FOLDER": str(PROGRAMS / "dags"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__API__HOST": LOOPBACK,
            "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "False",
            "SCARF_ANALYTICS": "false",
            "DO_NOT_TRACK": "1",
        }
        done = subprocess.run(
            command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=600
        )
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
        return done.stdout
