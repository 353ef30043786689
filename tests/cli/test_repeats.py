import click
import pytest

from pgdrain.errors import BadArgument
from pgdrain_cli.main import pgdrain
from tests.support.command import call


def options(command=pgdrain, path=()):
    for option in command.params:
        if isinstance(option, click.Option):
            yield path, option
    for name, below in getattr(command, "commands", {}).items():
        yield from options(below, (*path, name))


def test_every_option_of_every_command_is_refused_twice_unless_it_is_a_list():
    lists = set()
    for path, option in options():
        name = option.opts[0]
        twice = [name, name] if option.is_flag else [name, "1", f"{name}=2"]
        if option.multiple:
            lists.add(name)
            pgdrain.make_context("pgdrain", [*path, *twice])
            continue
        with pytest.raises(BadArgument, match=f"^{name} is given more than once"):
            pgdrain.make_context("pgdrain", [*path, *twice])
    assert lists >= {"--file", "--key"}


def test_a_second_dsn_is_refused_with_nothing_changed(project):
    project.table(expired=1, live=1)
    project.policy()
    add = ("exempt", "add", "t", "id", 1, "--reason", "Audit")
    done = call(project, *add, "--dsn", project.dsn, "--dsn", project.dsn)
    assert (done.returncode, project.do("exempt.list")) == (2, [])
    assert "--dsn is given more than once" in done.stderr


def test_values_that_look_like_options_and_a_variable_are_no_repeats(project):
    project.sql("create table t (name text, at timestamptz)")
    project.policy()
    add = ("exempt", "add", "t", "name", "--dsn", project.dsn, "--reason", "--reason")
    assert call(project, *add, "--", "--dsn", "--dsn").returncode == 0
    assert [one["value"] for one in project.do("exempt.list")] == ["--dsn"]
