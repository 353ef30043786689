"""The options that every command takes, and how they become its `Invocation`."""

import inspect
from pathlib import Path
from textwrap import indent
from typing import Any

import click
from click.core import ParameterSource

from pgdrain.errors import BadArgument
from pgdrain.store import Database
from pgdrain.store.naming import Name
from pgdrain_cli import choosing
from pgdrain_cli.choosing import Fleet, Reach
from pgdrain_cli.invocation import Invocation


def with_examples(text: str | None) -> str:
    """A help text ends with its examples. This heads them, and keeps click from wrapping them."""
    prose, _, last = inspect.cleandoc(text or "").rpartition("\n\n")
    return f"{prose}\n\n\b\nExample{'s' if last.splitlines()[1:] else ''}:\n{indent(last, '  ')}"


class Command(click.Command):
    """It takes the common options, and passes them to its function as `call`.

    In a fleet, that function is called once for each database. One that `spreads_itself` is called
    once, and uses `call.each`.
    """

    def __init__(
        self,
        *args: Any,
        instead_of_stack: str | None = None,
        reach: Reach = Reach.CHOSEN,
        spreads_itself: bool = False,
        in_turn: bool = False,
        **options: Any,
    ) -> None:
        """`instead_of_stack` is the cure where --stack cannot serve."""
        super().__init__(*args, **options)
        self.help, self._instead_of_stack = with_examples(self.help), instead_of_stack
        self._reach, self._spreads_itself, self._in_turn = reach, spreads_itself, in_turn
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
        self.params += [
            click.Option(
                ["--database", "databases"],
                multiple=True,
                metavar="NAME",
                help="In a fleet, work on this database.",
            ),
            click.Option(
                ["--all-databases"],
                is_flag=True,
                hidden=reach is not Reach.CHOSEN,
                help="In a fleet, work on every database.",
            ),
        ] * (reach is not Reach.NONE)

    def invoke(self, ctx: click.Context) -> Any:
        path, dsn, as_json, stack = map(ctx.params.pop, ("config_path", "dsn", "as_json", "stack"))
        if stack == "":  # An unset shell variable must not fall back on another database.
            raise BadArgument("--stack is empty. Give the name of the deployed stack.")
        if stack and self._instead_of_stack:
            raise BadArgument(f"This command does not work with --stack. {self._instead_of_stack}")
        call = Invocation(path, ctx.with_resource(Database(dsn or "")), as_json, stack)
        if self._reach is not Reach.NONE:
            is_typed = ctx.get_parameter_source("dsn") is ParameterSource.COMMANDLINE
            self._find_members(call, ctx.params, dsn if is_typed else None)
        function = self.callback
        assert function
        if self._spreads_itself:
            return function(call=call, **ctx.params)
        return call.each(lambda one: function(call=one, **ctx.params), None, self._in_turn)

    def _find_members(self, call: Invocation, arguments: dict[str, Any], dsn: str | None) -> None:
        named, wants_all = arguments.pop("databases"), arguments.pop("all_databases")
        if call.stack:
            from pgdrain_cli import remote

            known = remote.fleet(call.stack)
        elif self._reach is Reach.ALL and arguments.get("source") and not named:
            return  # `archive check --from` needs no database.
        else:
            call.read_config = read = choosing.read_if_possible(call.config_path)
            known = Fleet(list(read.databases), read.only_in) if read else Fleet([], {})
        if named and not known.names:
            where = f"the stack {call.stack}" if call.stack else call.config_path
            raise BadArgument(f"--database needs a fleet, and {where} has no [databases.NAME].")
        if known.names:
            names = choosing.choose(known, self._reach, named, wants_all, arguments)
            found = choosing.addresses(call.read_config, names, dsn) if call.read_config else {}
            call.members = {name: Database(found.get(name, ""), Name(name)) for name in names}
            call.fleet, call.changes = known.names, self._reach is not Reach.ALL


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
