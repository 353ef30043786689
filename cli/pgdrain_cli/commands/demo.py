"""`demo`."""

import json
import sys
from importlib.util import find_spec

import click

from pgdrain.errors import Code, Refused
from pgdrain_cli.choosing import Reach
from pgdrain_cli.invocation import Invocation
from pgdrain_cli.options import Command

_NEEDS = ("moto", "flask", "rattler")  # moto's server runs on Flask.


@click.command(
    cls=Command, instead_of_stack="The demo brings its own database and queue.", reach=Reach.NONE
)
@click.option(
    "--rows",
    type=click.IntRange(1000, 100_000_000),
    default=1_000_000,
    show_default=True,
    metavar="N",
    help="The size of the table, from 1000 to 100 million.",
)
def demo(call: Invocation, rows: int) -> None:
    """Watch the whole pipeline on a throwaway Postgres and moto.

    It drains a table through the real Lambda handlers, repeats a tick, kills a worker, restores
    what a mistaken policy took, erases one person, and checks it all against plain SQL. It reads no
    config, and reaches neither your database nor an AWS account, whatever --config, --dsn or the
    environment say.

    pgdrain demo --rows 100000
    """
    if not all(map(find_spec, _NEEDS)):
        raise Refused(
            "The demo needs moto and py-rattler, which come with pgdrain's extra `demo`.\n"
            "Install it again with that extra. In a checkout: pip install '.[demo]'",
            code=Code.ERROR,
        )
    try:
        # boto3 and Rich would slow the start of every command.
        from pgdrain_cli.demo.screen import Screen
        from pgdrain_cli.demo.story import play

        result = play(rows, Screen(to_standard_error=call.as_json))
    except KeyboardInterrupt:
        click.echo("\nStopped. The demo's servers and data are gone.", err=True)
        sys.exit(130)
    if call.as_json:
        click.echo(json.dumps(result, indent=2))
    sys.exit(0 if result["passed"] else 1)
