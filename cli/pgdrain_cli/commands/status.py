"""`status`."""

import time
from collections.abc import Callable
from contextlib import suppress

import click

from pgdrain.control import WORKING
from pgdrain.engine.receipts import Receipt
from pgdrain.errors import BadArgument, Unreachable
from pgdrain.operations.status import Overview
from pgdrain_cli.choosing import Reach
from pgdrain_cli.invocation import Invocation, complete_name
from pgdrain_cli.options import Command
from pgdrain_cli.outcomes import Outcome
from pgdrain_cli.render import overview, receipts

_WATCH_SECONDS = 2
_MOST_SECONDS = 20  # for each database of a fleet


@click.command(cls=Command, reach=Reach.ALL, spreads_itself=True)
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
    is_brief, latest = run is None and len(call.members) > 1, dict[str | None, Receipt]()

    def look(one: Invocation) -> None:
        if run is None:
            whole = one.perform("status", Overview)
            render = overview.what_stands_out if is_brief else overview.overview
            one.show(whole, render, 1 if whole.needs_a_person else 0)
            return
        seen = latest.get(one.database)  # A name must go on meaning the same run.
        found = one.perform("status", Receipt, run=str(seen.run_id) if seen else run)
        latest[one.database] = found
        # A run that ended badly did so even if its alarm has been cleared.
        one.show(found, receipts.receipt, 1 if found.next_step or found.cleared else 0)

    def gather() -> Outcome:
        return call.gather(look, overview.of_a_fleet if is_brief else None, seconds=_MOST_SECONDS)

    def goes_on() -> bool:
        return run is None or any(one.state in WORKING for one in latest.values())

    first = gather()
    call.tell(_watch(call, first, gather, goes_on) if watch else first)


def _watch(
    call: Invocation, last: Outcome, gather: Callable[[], Outcome], goes_on: Callable[[], bool]
) -> Outcome:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console, note = Console(stderr=call.as_json), ""
    with suppress(KeyboardInterrupt), Live(console=console, transient=True) as live:
        while goes_on():
            if console.is_interactive:
                live.update(Text(last.text + note), refresh=True)
            else:
                click.echo(f"{last.text}{note}\n", err=call.as_json)
            time.sleep(_WATCH_SECONDS)
            try:
                last, note = gather(), ""
            except Unreachable:
                note = "\n\nThe database cannot be reached. This is the last that it said."
    return last
