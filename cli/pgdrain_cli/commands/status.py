"""`status`."""

import time
from contextlib import suppress
from typing import TypeVar

import click

from pgdrain.control import WORKING
from pgdrain.engine.receipts import Receipt
from pgdrain.errors import BadArgument, Unreachable
from pgdrain.operations.status import Overview
from pgdrain_cli.invocation import Command, Invocation, Render, complete_name
from pgdrain_cli.render import overview, receipts

_WATCH_SECONDS = 2
T = TypeVar("T")


@click.command(cls=Command)
@click.argument("run", required=False, shell_complete=complete_name)
@click.option("--watch", is_flag=True, help="Refresh until Ctrl-C, or until RUN stops.")
def status(call: Invocation, run: str | None, watch: bool) -> None:
    """Show everything at a glance, or one run's receipt.

    RUN is a run's id, or a name for its latest run. Exits with 1 if something needs a person.

    pgdrain status --watch
    pgdrain status old_matches --json
    pgdrain status 7 --stack pgdrain
    """
    if watch and call.as_json and run is None:
        raise BadArgument("--watch without a RUN never ends, so it cannot print one JSON value.")
    if run is None:
        whole = call.perform("status", Overview)
        whole = _watch(call, whole, overview.overview) if watch else whole
        call.show(whole, overview.overview, 1 if whole.needs_a_person else 0)
        return
    one = call.perform("status", Receipt, run=run)
    one = _watch(call, one, receipts.receipt) if watch else one
    # A run that ended badly did so even if its alarm has been cleared.
    call.show(one, receipts.receipt, 1 if one.next_step or one.cleared else 0)


def _watch(call: Invocation, result: T, render: Render[T]) -> T:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    run = str(result.run_id) if isinstance(result, Receipt) else None
    console, note = Console(stderr=call.as_json), ""
    with suppress(KeyboardInterrupt), Live(console=console, transient=True) as live:
        while not isinstance(result, Receipt) or result.state in WORKING:
            frame = call.text(result, render) + note
            if console.is_interactive:
                live.update(Text(frame), refresh=True)
            else:
                click.echo(f"{frame}\n", err=call.as_json)
            time.sleep(_WATCH_SECONDS)
            try:
                result, note = call.perform("status", type(result), run=run), ""
            except Unreachable:
                note = "\n\nThe database cannot be reached. This is the last that it said."
    return result
