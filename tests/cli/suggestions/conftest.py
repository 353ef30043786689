import json
import tomllib

import pytest
from click.testing import CliRunner

from pgdrain_cli.main import pgdrain


@pytest.fixture
def say(project):
    """Runs a command that must succeed in this process, and returns what it printed."""

    def invoke(*arguments, dsn=project.dsn):
        place = ["--dsn", dsn, "--config", str(project.folder / "pgdrain.toml")]
        result = CliRunner().invoke(pgdrain, [*arguments, *place], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return invoke


@pytest.fixture
def init(project, say):
    """Runs `init`. Returns its policies, questions and reasons for passing over, by table."""

    def run():
        result = say("init", "--json")
        written = tomllib.loads((project.folder / "pgdrain.toml").read_text("utf-8"))
        for one in result["policies"]:
            assert written["policies"][one["name"]].items() <= one.items()
        return [
            {one["table"].removeprefix("public."): one for one in result["policies"]},
            {one["table"].removeprefix("public."): one["question"] for one in result["doubtful"]},
            {one["table"].removeprefix("public."): one["why"] for one in result["passed_over"]},
        ]

    return run


@pytest.fixture
def drain_all(project):
    """Enables the policies in the file as they stand, and runs each to its end."""

    def run():
        written = tomllib.loads((project.folder / "pgdrain.toml").read_text("utf-8"))["policies"]
        project.apply(policies={name: keys | {"enabled": True} for name, keys in written.items()})
        for name in written:
            receipt = project.run(name, workers=1)
            assert (receipt["state"], receipt["rows_blocked"]) == ("complete", 0), receipt
        assert all(project.do("verify", name=name)["holds"] for name in written)

    return run
