"""`exempt` and its subcommands."""

from typing import Any

import click

from pgdrain.errors import BadArgument
from pgdrain.operations.exemption_reach import Added
from pgdrain.operations.exemptions import Exemption, Removed
from pgdrain_cli import value_files
from pgdrain_cli.choosing import Reach
from pgdrain_cli.invocation import Invocation, login_name
from pgdrain_cli.options import Group
from pgdrain_cli.render import exemptions


def _login() -> str:
    if not (name := login_name()):
        raise BadArgument("This process has no login name. Say who you are with --by.")
    return name


_by = click.option(
    "--by", metavar="NAME", default=_login, help="Who decided it. [default: your login]"
)


@click.group(cls=Group)
def exempt() -> None:
    """Keep certain rows from every policy, as for a legal hold.

    pgdrain exempt add orders customer_id 4711 --reason "Case 2026-17"
    """


@exempt.command(spreads_itself=True)
@click.argument("table")
@click.argument("column")
@click.argument("values", nargs=-1, metavar="VALUE...")
@click.option("--reason", required=True, metavar="TEXT", help="Why, for the record.")
@click.option("--until", metavar="ISO", help="When it ends by itself. [default: never]")
@click.option("--only", is_flag=True, help="Hold these rows and their listed family alone.")
@click.option(
    "--also", multiple=True, metavar="TABLE.COLUMN", help="The same values there, with no key."
)
@value_files.file_option
@value_files.verbatim_option
@_by
def add(call: Invocation, files: tuple[str, ...], verbatim: bool, **asked: Any) -> None:
    """Keep the rows whose column has one of these values, and all that refers to them.

    It returns once no batch that began without them is in flight. Put -- before a value that
    starts with a hyphen.

    pgdrain exempt add orders customer_id 4711 4712 --reason "Case 2026-17"
    pgdrain exempt add orders id --file ids --reason Audit --until 2031-01-01
    """
    given = [*asked.pop("values"), *value_files.read(files, asked["column"], verbatim=verbatim)]
    asked["values"] = given
    call.each(lambda one: one.show(one.perform("exempt.add", Added, **asked), exemptions.added))


@exempt.command(spreads_itself=True)
@click.argument("table")
@click.argument("column")
@click.argument("values", nargs=-1, metavar="VALUE...")
@click.option("--all", "everything", is_flag=True, help="Every value of the column.")
@click.option("--stale", is_flag=True, help="Those that lost their table, column or a key.")
@click.option("--placed-for", metavar="TEXT", help="Only those that were added with this reason.")
@click.option("--reason", metavar="TEXT", help="Why it ends, for the record.")
@value_files.file_option
@value_files.verbatim_option
@_by
def remove(
    call: Invocation, everything: bool, files: tuple[str, ...], verbatim: bool, **asked: Any
) -> None:
    """End exemptions. Their rows can go from now on.

    pgdrain exempt remove orders customer_id 4711 --reason "Case closed"
    pgdrain exempt remove orders id --all --placed-for Audit
    """
    given = [*asked.pop("values"), *value_files.read(files, asked["column"], verbatim=verbatim)]
    if bool(given) + everything + asked["stale"] != 1:
        raise BadArgument("Give either the values to remove, --all or --stale.")
    asked["values"] = given or None
    call.each(
        lambda one: one.show(one.perform("exempt.remove", Removed, **asked), exemptions.removed)
    )


@exempt.command("list", reach=Reach.ALL)
@click.option("--all", "ended_too", is_flag=True, help="Those that have ended too.")
def list_all(call: Invocation, ended_too: bool) -> None:
    """Show who placed each exemption, when and why.

    pgdrain exempt list --all --json
    """
    call.show(call.perform("exempt.list", list[Exemption], ended_too=ended_too), exemptions.listing)
