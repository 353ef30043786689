"""`worker`."""

import logging
from dataclasses import replace

import click

from pgdrain import fleet
from pgdrain.engine.receipts import Receipt
from pgdrain.errors import BadArgument
from pgdrain.hosts.standalone import serving
from pgdrain.hosts.standalone.rota import GIVE_UP_SECONDS, Rota
from pgdrain.operations.status import Overview, status
from pgdrain.store import Database
from pgdrain.store.schema import TooOld
from pgdrain_cli.choosing import Reach
from pgdrain_cli.commands.work import until_signalled, workers_option
from pgdrain_cli.invocation import Invocation
from pgdrain_cli.options import Command
from pgdrain_cli.outcomes import Outcome, as_error
from pgdrain_cli.render import logs, receipts
from pgdrain_cli.render.text import printable

log = logging.getLogger("pgdrain.worker")


@click.command(
    cls=Command,
    instead_of_stack="A stack has its own workers.",
    reach=Reach.ALL,
    spreads_itself=True,
)
@workers_option
@click.option("--once", is_flag=True, help="Do what is due, then exit.")
@click.option("--listen", metavar="HOST:PORT", help="Serve /metrics and /healthz at this address.")
def worker(call: Invocation, workers: int, once: bool, listen: str | None) -> None:
    """Run every schedule in this process, without AWS.

    Any number can run at once. SIGTERM or Ctrl-C stops it at the next commit. It logs to
    standard error, as JSON lines with --json.

    pgdrain worker --workers 4
    pgdrain worker --listen 127.0.0.1:9810
    pgdrain worker --once
    """
    if once and listen is not None:
        raise BadArgument(
            "--once exits before anything could read --listen. Remove one of the two. To monitor "
            "--once, follow it with `pgdrain status`, which exits with 1 if a person is needed."
        )
    logs.to_standard_error(call.as_json)
    if call.members:
        _serve_a_fleet(call, workers, once, listen)
    elif once:
        failed = serving.serve_once(call.db, workers, until_signalled(call))
        for line in [] if call.as_json else receipts.failed_jobs(failed):
            click.echo(printable(line))
    elif listen is not None:
        # Imported here, because prometheus_client would slow the start of every command.
        from pgdrain.hosts.standalone.listening import listening

        with listening(listen) as exporter:
            watched = exporter.of[None]
            context = replace(until_signalled(call), new_counters=watched.new_counters)
            try:
                serving.serve(call.db, workers, context, watched.after_tick)
            except TooOld as error:  # It goes on listening, so that the alert can name the cause.
                stopping = until_signalled(call).stopping
                watched.health.is_too_old = True
                log.error("code too old", extra={"error": str(error)})
                stopping.wait()
                raise
    else:
        serving.serve(call.db, workers, until_signalled(call))
    if call.as_json and not call.members:
        call.show(call.perform("status", Overview), lambda status: [])


def _serve_a_fleet(call: Invocation, workers: int, once: bool, listen: str | None) -> None:
    context = until_signalled(call)
    if listen is not None:
        from pgdrain.hosts.standalone.listening import listening

        with listening(listen, list(call.members)) as exporter:
            exporter.watch(rota := Rota(call.members, workers, context))
            rota.run()
    else:
        (rota := Rota(call.members, workers, context, once)).run()
    found: dict[str, Outcome | Exception] = {}
    for one in rota.stations:
        failed = call.text(one.failed_jobs, receipts.failed_jobs)
        found[one.name] = (once and (one.error or one.failed_step)) or Outcome(None, failed)
    if call.as_json:
        well = {name: db for name, db in call.members.items() if isinstance(found[name], Outcome)}
        each = fleet.each(well, lambda name: _status_of(well[name]), GIVE_UP_SECONDS)
        found |= {name: _or_why_not(one) for name, one in each.items()}
    if (whole := call.combined(found)).text or call.as_json:
        call.tell(whole)


def _status_of(db: Database) -> Overview | Receipt:
    with db.clone() as own:
        return status(own)


def _or_why_not(one: Overview | Receipt | Exception) -> Outcome:
    """The worker has done its part, even if the status cannot be read afterwards."""
    return Outcome(as_error(one).as_json() if isinstance(one, Exception) else one, "")
