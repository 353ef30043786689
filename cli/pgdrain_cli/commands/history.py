"""`history`."""

import click

from pgdrain.errors import BadArgument
from pgdrain.operations.history import Page
from pgdrain_cli.choosing import Reach
from pgdrain_cli.invocation import Invocation, complete_name
from pgdrain_cli.options import Command
from pgdrain_cli.render import history as render

_RECENT_RUNS = 30


@click.command(cls=Command, reach=Reach.ALL)
@click.argument("name", required=False, shell_complete=complete_name)
@click.option("--since", metavar="ISO", help="Only the runs that were not over by then.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV for a spreadsheet.")
def history(call: Invocation, name: str | None, since: str | None, as_csv: bool) -> None:
    """List past runs, with who started and approved each.

    It shows the latest 30. With --since, --csv or --json it lists them all.

    pgdrain history old_matches
    pgdrain history --since 2026-01-01 --csv > runs.csv
    """
    if as_csv and call.as_json:
        raise BadArgument("--csv and --json each take standard output. Give one of the two.")
    is_whole = as_csv or call.as_json or since is not None
    asked = {"name": name, "since": since} | ({} if is_whole else {"most": _RECENT_RUNS})
    page = call.perform("history", Page, **asked)
    runs = page.runs
    while is_whole and page.before:
        page = call.perform("history", Page, **asked, before=page.before)
        runs += page.runs
    if as_csv:
        if said := call.text(page.gone_to, render.gone):
            click.echo(f"{call.database}: {said}" if call.database else said, err=True)
        call.show_csv(runs, render.write_csv)
    else:
        call.show(render.History(runs, page.before is not None, page.gone_to), render.history)
