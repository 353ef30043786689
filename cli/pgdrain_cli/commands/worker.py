"""`worker`."""

import logging
from dataclasses import replace

import click

from pgdrain.errors import BadArgument
from pgdrain.hosts.standalone import serving
from pgdrain.operations.status import Overview
from pgdrain.store.schema import TooOld
from pgdrain_cli.commands.work import until_signalled, workers_option
from pgdrain_cli.invocation import Command, Invocation
from pgdrain_cli.render import logs, receipts
from pgdrain_cli.render.text import printable

log = logging.getLogger("pgdrain.worker")


@click.command(cls=Command, instead_of_stack="A stack has its own workers.")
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
    if once:
        failed = serving.serve_once(call.db, workers, until_signalled(call))
        for line in [] if call.as_json else receipts.failed_jobs(failed):
            click.echo(printable(line))
    elif listen is not None:
        # Imported here, because prometheus_client would slow the start of every command.
        from pgdrain.hosts.standalone.listening import listening

        with listening(listen) as exporter:
            context = replace(until_signalled(call), new_counters=exporter.new_counters)
            try:
                serving.serve(call.db, workers, context, exporter.after_tick)
            except TooOld as error:  # It goes on listening, so that the alert can name the cause.
                stopping = until_signalled(call).stopping
                exporter.health.is_too_old = True
                log.error("code too old", extra={"error": str(error)})
                stopping.wait()
                raise
    else:
        serving.serve(call.db, workers, until_signalled(call))
    if call.as_json:
        call.show(call.perform("status", Overview), lambda status: [])
