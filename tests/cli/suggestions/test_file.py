import json
import os
import pty
import subprocess
import sys

import pytest

from pgdrain.errors import Refused
from pgdrain_cli.suggestions import tables


def test_existing_file_is_refused_and_kept(project):
    (project.folder / "pgdrain.toml").write_text("mine")
    result = project.pgdrain("init", "--json")
    assert result.returncode == 2
    assert "never overwrites" in json.loads(result.stdout)["error"]
    assert (project.folder / "pgdrain.toml").read_text() == "mine"


@pytest.mark.parametrize("when", ["before", "meanwhile"])
@pytest.mark.parametrize("what", ["file", "dangling symlink"])
def test_nothing_at_the_path_is_overwritten_or_followed(project, say, monkeypatch, when, what):
    path, suggest = project.folder / "pgdrain.toml", tables.suggest

    def appear():
        path.write_text("mine") if what == "file" else path.symlink_to("elsewhere")

    if when == "before":
        appear()
    else:
        monkeypatch.setattr(tables, "suggest", lambda db: appear() or suggest(db))
    with pytest.raises(Refused, match="never overwrites"):
        say("init")
    kept = [file.read_text() for file in project.folder.iterdir() if file.exists()]
    assert kept == (["mine"] if what == "file" else [])


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--config", "no/such.toml"], "Cannot write no/such.toml"),
        (["--role", "public"], "reserves the name"),
        (["--role", ""], "1 to 63 bytes"),
    ],
)
def test_bad_request_is_refused_and_writes_nothing(project, arguments, says):
    result = project.pgdrain("init", *arguments)
    assert (result.returncode, says in result.stderr) == (2, True), result.stderr
    assert list(project.folder.iterdir()) == []


def test_database_that_cannot_be_reached_leaves_no_file(project):
    result = project.pgdrain("init", "--dsn", project.postgres.dsn("absent"))
    assert (result.returncode, list(project.folder.iterdir())) == (1, [])


def test_the_terminal_is_told_the_outcome_when_the_grants_go_to_a_file(project):
    project.sql("create table access_log (created_at timestamptz)")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "pgdrain_cli", "init", "--dsn", project.dsn]
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal) as errors:
        script = subprocess.check_output(command, cwd=project.folder, stderr=errors, text=True)
        os.write(terminal, b"end")  # So that the read returns even if init said nothing.
        assert b"Wrote pgdrain.toml with 1 suggested policy" in shown.read(1000)
    assert "GRANT" in script
