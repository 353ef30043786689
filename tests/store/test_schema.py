"""Migrations, and the check that code and schema fit."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

import pgdrain
from pgdrain.config import Config
from pgdrain.errors import Refused
from pgdrain.operations.apply import apply
from pgdrain.store import Database, schema


def test_racing_applies_run_each_migration_once(project):
    def migrate(_):
        with Database(project.dsn) as db:
            return apply(db, Config()).migrations

    with ThreadPoolExecutor(4) as pool:
        applied = [version for versions in pool.map(migrate, range(4)) for version in versions]

    assert applied == list(range(1, schema.VERSION + 1))


def test_a_newer_schema_is_refused_by_name(project):
    project.apply()
    project.sql("insert into pgdrain.migrations (version) values (99)")

    for action in (project.apply, project.tick, lambda: project.do("status")):
        with pytest.raises(Refused, match=r"version 99.*Upgrade pgdrain"):
            action()


def test_a_role_that_cannot_create_the_schema_is_told_the_grant(project):
    with Database(project.postgres.dsn(project.database, "other")) as db:
        with pytest.raises(Refused, match=f"GRANT CREATE ON DATABASE {project.database} TO other"):
            apply(db, Config())

        project.admin.execute("create schema pgdrain authorization other")

        assert apply(db, Config()).migrations == list(range(1, schema.VERSION + 1))


@pytest.mark.parametrize(
    "change",
    [
        "update pgdrain.runs set state = 'complete'",
        "update pgdrain.runs set cutoff = null",
        "update pgdrain.ranges set state = 'leased'",
        "update pgdrain.ranges set state = 'quarantined'",
    ],
)
def test_a_wrong_state_cannot_be_stored(project, change):
    project.table(expired=1, live=0)
    project.policy()
    project.do("start", name="p")

    with pytest.raises(psycopg.errors.CheckViolation):
        project.admin.execute(change)


@pytest.mark.slow
def test_a_stray_file_among_the_migrations_is_not_one(tmp_path, project):
    shutil.copytree(Path(pgdrain.__file__).parent, tmp_path / "site/pgdrain")
    for stray in (".DS_Store", "0001_control_tables.sql~", "0099_notes.sql"):
        (tmp_path / "site/pgdrain/store/migrations" / stray).write_text("not SQL")
    project.configure()

    done = project.pgdrain("apply", "--json", env={"PYTHONPATH": str(tmp_path / "site")})

    assert json.loads(done.stdout)["migrations"] == list(range(1, schema.VERSION + 1))


def test_no_migration_is_left_off_the_list():
    folder = Path(schema.__file__).with_name("migrations")
    assert sorted(file.name for file in folder.glob("*.sql")) == list(schema.MIGRATIONS)
