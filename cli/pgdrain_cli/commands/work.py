"""`run` and `start`."""

import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import click

from pgdrain import fleet
from pgdrain.config import to_json
from pgdrain.control import WORKING
from pgdrain.control.schedules import Listed
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.receipts import Receipt
from pgdrain.errors import (
    BadArgument,
    NotFound,
    NotTried,
    PgdrainError,
    Refused,
    first_few,
    nearest,
)
from pgdrain.hosts.standalone import serving
from pgdrain.operations.lookup import only_a_schedule
from pgdrain.operations.start import follow
from pgdrain.tasks.drain import archiving
from pgdrain_cli.commands.changes import changes_in
from pgdrain_cli.invocation import Invocation, by_option, complete_name
from pgdrain_cli.options import Command
from pgdrain_cli.outcomes import Outcome, of_an_error
from pgdrain_cli.render import receipts
from pgdrain_cli.render.changes import undeployed
from pgdrain_cli.render.progress import progress_bar

workers_option = click.option(
    "--workers",
    type=click.IntRange(1, 64),
    default=2,
    show_default=True,
    help="How many ranges to work on at once, each on its own connection.",
)


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    cutoff = click.option("--cutoff", metavar="ISO", help="An earlier cutoff than now minus keep.")
    approve = click.option("--approve", is_flag=True, help="Go on even past hold_above.")
    window = click.option("--ignore-window", is_flag=True, help="Let this run work at any hour.")
    return cutoff(approve(window(by_option(command))))


@click.command(
    cls=Command,
    instead_of_stack="Use `pgdrain start`, and the stack's workers run it.",
    in_turn=True,
)
@click.argument("name", required=False, shell_complete=complete_name)
@click.option("--all", "everything", is_flag=True, help="Each enabled policy in turn.")
@_run_options
@workers_option
def run(call: Invocation, name: str | None, everything: bool, by: str | None, **asked: Any) -> None:
    """Run a policy or job here and now, and print its receipt.

    Ctrl-C stops at the next commit. The same command then goes on from the checkpoints.

    pgdrain run old_matches
    pgdrain run old_matches --cutoff 2025-06-01T00:00:00Z --workers 4
    pgdrain run --all
    """
    if everything == (name is not None):
        raise BadArgument("Give either the NAME of a policy or job, or --all.")
    call.by = by
    if name is None:
        _run_all(call, asked)
    else:
        _run_one(call, name, **asked)


def _run_all(call: Invocation, asked: dict[str, Any]) -> None:
    """One that fails stops no other. A restore disables a schedule so that its rows stay."""

    def attempt(name: str) -> Outcome:
        if call.is_interrupted.is_set():
            raise NotTried("It was not run, because the command was interrupted.")
        return call.gather(partial(_run_one, name=name, **asked))

    if not (names := [name for name, one in call.config().policies.items() if one.enabled]):
        raise BadArgument(
            f"{call.config_path} has no enabled policy for this database. Enable one."
        )
    schedules = call.perform("schedule.list", list[Listed])
    skipped = [one.id for one in schedules if one.id in names and not one.is_active]
    each = {
        name: of_an_error(one) if isinstance(one, Exception) else one
        for name, one in fleet.in_turn([n for n in names if n not in skipped], attempt).items()
    }
    texts = [f"{name}: {one.text}" if one.is_error else one.text for name, one in each.items()]
    texts += [f"Skipped {name}, because its schedule is disabled." for name in skipped]
    if troubled := [name for name, one in each.items() if one.exit_code]:
        texts.append(f"A person is needed for {first_few(troubled, 10)}.")
    codes = {one.exit_code for one in each.values()}
    result = {"policies": {name: one.result for name, one in each.items()}, "skipped": skipped}
    call.tell(Outcome(result, "\n\n".join(texts), 2 if codes == {2} else int(any(codes))))


def _run_one(call: Invocation, name: str, workers: int, **asked: Any) -> None:
    asked["expected"] = _in_file(call, name)
    begun = call.perform("start", Receipt, name=name, resume_stalled=True, **asked)
    receipt = work_here(call, begun.run_id, name, workers)
    if receipt.state in WORKING:
        click.echo(f"Stopped at a commit. To go on: pgdrain run {name}{call.where}", err=True)
    is_clean = receipt.state == "complete" and not receipt.rows_blocked
    call.show(receipt, receipts.receipt, 0 if is_clean else 1)


@click.command(cls=Command)
@click.argument("name", shell_complete=complete_name)
@_run_options
def start(call: Invocation, name: str, by: str | None, **asked: Any) -> None:
    """Create a run for the workers, and print its receipt.

    pgdrain start old_matches --stack pgdrain
    """
    call.by = by
    expected = _in_file(call, name) if call.has_config and not call.stack else None
    if call.stack and call.has_config:
        _warn_if_undeployed(call, name)
    receipt = call.perform("start", Receipt, name=name, expected=expected, **asked)
    call.show(receipt, receipts.receipt, 1 if receipt.next_step else 0)


def work_here(call: Invocation, run_id: int, name: str, workers: int) -> Receipt:
    """Works on one run until it stops or this process is told to. Returns its receipt."""
    context = until_signalled(call, run_id)
    with progress_bar(f"{name} in {call.database}" if call.database else name) as show:

        def goes_on() -> bool:
            show(now := follow(call.db, run_id))
            return now.state in WORKING

        serving.finish_run(call.db, workers, context, goes_on)
    receipt = call.perform("status", Receipt, run=str(run_id))
    if receipt.archive and receipt.state != "complete":
        archiving.finish(call.db, run_id, everything=True)
        receipt = call.perform("status", Receipt, run=str(run_id))
    return receipt


def _warn_if_undeployed(call: Invocation, name: str) -> None:
    """The stack runs what was deployed, so a file that cannot be read stops nothing."""
    with suppress(Refused):
        if said := call.text(changes_in(call, call.config(), name), undeployed):
            click.echo(said, err=True)


def _in_file(call: Invocation, name: str) -> dict[str, Any]:
    config = call.config()
    if spec := config.definitions.get(name):
        return to_json(spec)
    if name in config.subjects:
        raise NotFound(f"{name} is a subject. To erase someone, run `pgdrain erase {name} KEY`.")
    schedules = []
    with suppress(PgdrainError):  # The name is refused either way.
        schedules = call.perform("schedule.list", list[Listed])
    for schedule in schedules:
        if schedule.id == name and not schedule.from_config:
            raise only_a_schedule(name, schedule.type)
    hint = nearest(name, config.definitions) or " Add it, and run `pgdrain apply`."
    raise NotFound(f"{call.config_path} has no policy or job {name}.{hint}")


def until_signalled(call: Invocation, run_id: int | None = None) -> WorkerContext:
    folder = call.config_path.resolve().parent if call.has_config else None
    context = WorkerContext(only_run=run_id, folder=folder)

    def stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one ends it at once, which is safe too.
        # Not in the handler itself, which may have interrupted a holder of the event's lock.
        threading.Thread(target=context.stopping.set).start()
        call.is_interrupted.set()

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    return context
