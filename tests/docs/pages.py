"""Follows a page of the manual as a reader would, one code block after another.

    sql       runs in the database
    toml      becomes pgdrain.toml, or the file that a first line such as "# eu.toml" names
    console   runs each line that starts with "$ ", and compares its output with the lines below it

The commands are pgdrain, psql, createdb, cat, export and "echo $?". Each must exit with 0, unless
"echo $?" follows it. The URL postgresql:///NAME means the database that "createdb NAME" made.

In output, "…" stands for any text, and times, dates and sizes may differ.
"""

import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psycopg

from tests.support.command import call

DOCS = Path(__file__).parents[2] / "docs"
_BLOCK = re.compile(r"^```(sql|toml|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?|[\d,.]+ (s|bytes|kB|MB)\b|\b1\d{9,}\b"
    r"|(?<=-)[0-9a-f]{8}\b"  # The random end of an archive's folder.
)


def follow(project, text):
    """Returns how many commands it ran."""
    with reading(project) as reader:
        for language, block in _BLOCK.findall(text):
            getattr(reader, language)(block)
    return reader.commands


@contextlib.contextmanager
def reading(project):
    reader = Reader(project)
    try:
        with mock.patch.dict(os.environ):
            yield reader
    finally:
        for database in reader.databases.values():
            project.admin.execute(f"drop database {database} with (force)")


class Reader:
    def __init__(self, project):
        self.project, self.folder, self.dsn = project, project.folder, project.dsn
        self.databases = {}
        self.commands = 0
        self.exit_code = 0

    def sql(self, text):
        with psycopg.connect(self.dsn, autocommit=True, options="-c timezone=UTC") as connection:
            connection.execute(text.replace("THIS_DATABASE", connection.info.dbname))

    def toml(self, text):
        named = re.match(r"# (\S+\.toml)\n", text)
        (self.folder / (named[1] if named else "pgdrain.toml")).write_text(text, encoding="utf-8")

    def console(self, text):
        steps = _COMMAND.findall(text)
        lines = [line for line, _ in steps]
        for (line, shown), following in zip(steps, [*lines[1:], None], strict=True):
            said = self.run(line)
            self.compare(line, shown, said)
            assert self.exit_code == 0 or following == "echo $?", f"$ {line}\n{said}"

    def compare(self, line, shown, said):
        parts = (re.escape(_steady(part)) for part in shown.split("…"))
        assert re.fullmatch(".*".join(parts), _steady(said)), f"$ {line}\n{said}"

    def run(self, line):
        """Returns what the reader would see."""
        words = [self._expand(word) for word in shlex.split(line, comments=True)]
        target = None
        if words[-2:-1] == [">"]:
            *words, _, target = words
        done = self._execute(words)
        self.commands += 1
        self.exit_code = done.returncode
        if target:
            (self.folder / target).write_text(done.stdout, encoding="utf-8")
        return done.stderr + ("" if target else done.stdout)

    def _execute(self, words):
        said = ""
        match words:
            case ["pgdrain", *arguments]:
                return call(SimpleNamespace(folder=self.folder, dsn=self.dsn), *arguments)
            case ["psql", *arguments]:
                psql = [self.project.postgres.program("psql"), "--no-psqlrc", *arguments]
                return subprocess.run(psql, cwd=self.folder, capture_output=True, text=True)
            case ["createdb", name]:
                database = f"{self.project.database}_{name}"
                self.project.admin.execute(f"create database {database} owner app")
                self.databases[name] = database
            case ["export", setting] if setting.startswith("PGDRAIN_DSN="):
                self.dsn = setting.partition("=")[2]
            case ["export", setting]:
                name, _, value = setting.partition("=")
                os.environ[name] = value
            case ["cat", name]:
                said = (self.folder / name).read_text(encoding="utf-8")
            case ["echo", "$?"]:
                said = str(self.exit_code)
            case _:
                raise AssertionError(f"The tests cannot run: {shlex.join(words)}")
        return subprocess.CompletedProcess(words, 0, said, "")

    def _expand(self, word):
        if word.endswith("*"):
            (path,) = self.folder.glob(word)
            return str(path)

        def dsn(url):
            return self.project.postgres.dsn(self.databases[url[1]], "app")

        return re.sub(r"postgresql:///(\w+)", dsn, word).replace("$PGDRAIN_DSN", self.dsn)


def _steady(output):
    return _VARYING.sub("#", " ".join(output.split()))
