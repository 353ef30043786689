"""What each part may know of the others."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KINDS = "['\"](policy|job|restore)['\"]"
COMPARISON = re.compile(rf"\bkind\b *(==|!=|<>|=|in|not in|when) *\(?{KINDS}")


def test_only_a_kinds_own_folder_compares_it_with_a_literal():
    files = [f for top in ("functions", "cli", "infra") for f in (ROOT / top).rglob("*.*")]
    found = [
        f"{file.name}: {line.strip()}"
        for file in files
        if file.suffix in (".py", ".sql") and not {"tasks", "migrations"} & {*file.parts}
        for line in file.read_text().splitlines()
        if COMPARISON.search(line)
    ]

    assert found == ['models.py: kind = "policy"', 'models.py: kind = "job"']  # Each names its own.


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        (["check"], "pgdrain.control pgdrain.tasks.drain.planning pgdrain_cli.suggestions"),
        (["status"], "pgdrain.tasks.drain.planning pgdrain.tasks.drain.working pgdrain.hosts"),
        (["history"], "pgdrain.tasks pgdrain.rows pgdrain.archive"),
        (["run", "p"], "pgdrain.tasks.restore.ranges pgdrain.tasks.job.runner boto3 tomlkit"),
    ],
)
def test_a_command_imports_only_what_it_uses(project, arguments, unused):
    project.table(expired=10, live=10)
    project.policy()
    project.run()

    done = project.pgdrain(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "pgdrain.errors" in imported) == (0, True)
    assert [name for name in imported if name.startswith(tuple(unused.split()))] == []
