"""Follows a page of the manual as a reader would, one code block after another.

    sql       runs in the database
    toml      becomes pgdrain.toml
    console   runs each line that starts with "$ ", and compares its output with the lines below it

In output, a line with only "…" stands for any lines, and times, dates and sizes may differ.
"""

import re
import shlex
from pathlib import Path

from tests.support.command import call

DOCS = Path(__file__).parents[2] / "docs"
_BLOCK = re.compile(r"^```(sql|toml|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?|[\d,.]+ (s|bytes|kB|MB)\b|\b1\d{9,}\b"
)


def follow(project, page):
    """Returns how many commands it ran."""
    ran = 0
    for language, text in _BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "sql":
            project.sql(text + "\n")
        elif language == "toml":
            (project.folder / "pgdrain.toml").write_text(text, encoding="utf-8")
        else:
            for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                _run(project, line, shown)
                ran += 1
    return ran


def _run(project, line, shown):
    program, *words = shlex.split(line, comments=True)
    assert program == "pgdrain", line
    done = call(project, *words)
    said = done.stderr + done.stdout
    parts = (re.escape(_steady(part)) for part in shown.split("…"))
    assert re.fullmatch(".*".join(parts), _steady(said)), f"$ {line}\n{said}"


def _steady(output):
    return _VARYING.sub("#", " ".join(output.split()))
