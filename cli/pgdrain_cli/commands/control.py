"""`pause`, `resume`, `cancel`, `approve` and `replay`."""

from typing import Any

import click

from pgdrain.engine.receipts import Receipt
from pgdrain.errors import BadArgument
from pgdrain.operations.control import AllPaused, Changed
from pgdrain_cli.invocation import Invocation, by_option, complete_name
from pgdrain_cli.options import Command
from pgdrain_cli.render import receipts

_all = click.option("--all", "everything", is_flag=True, help="Every run, later ones included.")


@click.command(cls=Command)
@click.argument("run", required=False, shell_complete=complete_name)
@_all
def pause(call: Invocation, run: str | None, everything: bool) -> None:
    """Stop a run at its next commit. Returns once no transaction is in flight.

    A job that has begun is waited for.

    pgdrain pause old_matches
    pgdrain pause --all
    """
    _require_one(run, everything)
    kind = AllPaused if everything else Changed
    result: Any = call.perform("pause", kind, run=run, and_jobs=False)
    if result.jobs_in_flight:  # In two steps, because a stack answers only once it is done.
        click.echo(call.text(result.jobs_in_flight, receipts.waiting_for), err=True)
        result = call.perform("pause", kind, run=None if everything else str(result.run_id))
    call.show(result, receipts.all_paused if everything else receipts.receipt)


@click.command(cls=Command)
@click.argument("run", required=False, shell_complete=complete_name)
@_all
def resume(call: Invocation, run: str | None, everything: bool) -> None:
    """Let a paused run go on from its checkpoints.

    pgdrain resume old_matches
    pgdrain resume --all
    """
    _require_one(run, everything)
    if everything:
        call.show(call.perform("resume", AllPaused), receipts.all_paused)
        return
    result = call.perform("resume", Receipt, run=run)
    call.show(result, receipts.receipt, int(result.state in ("paused", "held")))


@click.command(cls=Command)
@click.argument("run", shell_complete=complete_name)
def cancel(call: Invocation, run: str) -> None:
    """End a run for good. What it deleted stays deleted.

    For a run that failed or left blocked rows, this only clears its alarm.

    pgdrain cancel 7
    """
    call.show(call.perform("cancel", Changed, run=run), receipts.cancelled)


@click.command(cls=Command)
@click.argument("run", shell_complete=complete_name)
@by_option
def approve(call: Invocation, run: str, by: str | None) -> None:
    """Let a held run go ahead, and later runs of the same policy too.

    pgdrain approve old_matches
    """
    call.by = by
    call.show(call.perform("approve", Receipt, run=run), receipts.receipt)


@click.command(cls=Command)
@click.argument("run", shell_complete=complete_name)
@click.option(
    "--range", "range_id", type=click.IntRange(1, 2**63 - 1), metavar="ID", help="Only this range."
)
def replay(call: Invocation, run: str, range_id: int | None) -> None:
    """Reopen a run's quarantined ranges, from their checkpoints.

    pgdrain replay old_matches
    pgdrain replay 7 --range 112
    """
    call.show(call.perform("replay", Changed, run=run, range_id=range_id), receipts.receipt)


def _require_one(run: str | None, everything: bool) -> None:
    if everything == (run is not None):
        raise BadArgument("Give either a RUN (its id, or a policy's or job's name) or --all.")
