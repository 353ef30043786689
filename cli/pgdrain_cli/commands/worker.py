"""`worker`."""

import click

from pgdrain.standalone import serving
from pgdrain_cli.commands.work import until_signalled, workers_option
from pgdrain_cli.invocation import Invocation, common_options
from pgdrain_cli.render import logs, receipts
from pgdrain_cli.render.text import printable


@click.command()
@workers_option
@click.option("--once", is_flag=True, help="Do what is due, then exit.")
@common_options(instead_of_stack="A stack has its own workers.")
def worker(call: Invocation, workers: int, once: bool) -> None:
    """Run every schedule in this process, without AWS.

    Any number can run at once. SIGTERM or Ctrl-C stops it at the next commit. It logs to
    standard error, as JSON lines with --json.

    \b
    Examples:
      pgdrain worker --workers 4
      pgdrain worker --once
    """
    logs.to_standard_error(call.as_json)
    if once:
        failed = serving.serve_once(call.db, workers, until_signalled(call))
        for line in [] if call.as_json else receipts.failed_jobs(failed):
            click.echo(printable(line))
    else:
        serving.serve(call.db, workers, until_signalled(call))
    if call.as_json:
        call.show(call.perform("status"), lambda status: [])


COMMANDS = [worker]
