"""The options that every command takes, and what they give it: a config, a database, an output."""

import functools
import getpass
import inspect
import json
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any, TypeVar

import click
import msgspec

from pgdrain import config
from pgdrain.errors import BadArgument, Refused
from pgdrain.operations import perform, plain
from pgdrain.store import Database
from pgdrain_cli.render.text import COMMAND_SUFFIX, printable

T = TypeVar("T")
Render = Callable[[T], Iterable[str]]
_DEFAULT_CONFIG = Path("pgdrain.toml")


@dataclass
class Invocation:
    named_config: Path | None
    dsn: str | None
    as_json: bool
    stack: str | None
    by: str | None = None  # who asks, if not the login name

    @property
    def config_path(self) -> Path:
        return self.named_config or _DEFAULT_CONFIG

    @property
    def has_config(self) -> bool:
        return self.named_config is not None or _DEFAULT_CONFIG.exists()

    def config(self) -> config.Config:
        return config.load(self.config_path)

    @functools.cached_property
    def db(self) -> Database:
        return click.get_current_context().with_resource(Database(self.dsn or ""))

    def perform(self, operation: str, result: type[T], /, **arguments: Any) -> T:
        by = self.by or login_name()
        if self.stack:
            from pgdrain_cli import remote  # boto3 would slow the start of every command.

            return msgspec.convert(remote.perform(self.stack, operation, arguments, by), result)
        return msgspec.convert(perform(self.db, operation, arguments, by), result)

    def text(self, result: T, render: Render[T]) -> str:
        """The result for people. The commands that it suggests go through the same stack."""
        COMMAND_SUFFIX.set(f" --stack {self.stack}" if self.stack else "")
        return printable("\n".join(render(result)))

    def show(self, result: T, render: Render[T], exit_code: int = 0) -> None:
        """With --json, a result that needs a person is also told on standard error."""
        if self.as_json:
            click.echo(json.dumps(plain(result), indent=2))
        if exit_code or not self.as_json:
            click.echo(self.text(result, render), err=self.as_json)
        if exit_code:
            sys.exit(exit_code)


def login_name() -> str | None:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None


def _checked_name(context: click.Context, parameter: click.Parameter, by: str | None) -> str | None:
    if by is not None and not 0 < len(by.strip()) <= 200:
        raise BadArgument("--by: give a name of 1 to 200 characters.")
    return by


by_option = click.option(
    "--by", metavar="NAME", callback=_checked_name, help="For the history. [default: your login]"
)


def complete_name(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """The config's policies, jobs and subjects, for the shell."""
    try:
        read = config.load(context.params.get("config_path") or _DEFAULT_CONFIG)
    except Refused:
        return []
    return [name for name in [*read.policies, *read.jobs, *read.subjects] if name.startswith(typed)]


def with_examples(text: str | None) -> str:
    """A help text ends with its examples. This heads them, and keeps click from wrapping them."""
    prose, _, last = inspect.cleandoc(text or "").rpartition("\n\n")
    return f"{prose}\n\n\b\nExample{'s' if last.splitlines()[1:] else ''}:\n{indent(last, '  ')}"


class Command(click.Command):
    """It takes the common options, and passes them to its function as `call`."""

    def __init__(self, *args: Any, instead_of_stack: str | None = None, **options: Any) -> None:
        """`instead_of_stack` is the cure where --stack cannot serve."""
        super().__init__(*args, **options)
        self.help, self._instead_of_stack = with_examples(self.help), instead_of_stack
        self.params += [
            click.Option(
                ["--config", "config_path"],
                envvar="PGDRAIN_CONFIG",
                type=click.Path(path_type=Path),
                metavar="FILE",
                help="The config. [default: PGDRAIN_CONFIG, else ./pgdrain.toml]",
            ),
            click.Option(
                ["--dsn"],
                envvar="PGDRAIN_DSN",
                metavar="DSN",
                help="The database. [default: PGDRAIN_DSN, else libpq's variables]",
            ),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON value."),
            click.Option(
                ["--stack"],
                metavar="NAME",
                hidden=instead_of_stack is not None,
                help="Work through this deployed stack instead of connecting.",
            ),
        ]

    def invoke(self, ctx: click.Context) -> Any:
        call = Invocation(*map(ctx.params.pop, ("config_path", "dsn", "as_json", "stack")))
        if call.stack == "":  # An unset shell variable must not fall back on another database.
            raise BadArgument("--stack is empty. Give the name of the deployed stack.")
        if call.stack and self._instead_of_stack:
            raise BadArgument(f"This command does not work with --stack. {self._instead_of_stack}")
        ctx.params["call"] = call
        return super().invoke(ctx)


class Group(click.Group):
    command_class = Command

    def __init__(self, *args: Any, default: str | None = None, **options: Any) -> None:
        """`default` is the subcommand that may be left out."""
        super().__init__(*args, **options)
        self.help, self.default = with_examples(self.help), default

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_left_out = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(
            ctx, [self.default, *args] if self.default and is_left_out else args
        )
