"""`schedule` and its subcommands."""

import itertools
from datetime import UTC, datetime

import click

from pgdrain.control.schedules import Listed
from pgdrain.cron import Cron, zone
from pgdrain.operations.lookup import instant
from pgdrain.operations.schedules import Backfilled
from pgdrain_cli.choosing import Reach
from pgdrain_cli.invocation import Invocation, complete_name
from pgdrain_cli.options import Group
from pgdrain_cli.render import schedules


@click.group(cls=Group)
def schedule() -> None:
    """List, switch, preview and backfill schedules.

    pgdrain schedule list
    """


@schedule.command("list", reach=Reach.ALL)
def list_all(call: Invocation) -> None:
    """Show every schedule, the application's own included.

    pgdrain schedule list --json
    """
    call.show(call.perform("schedule.list", list[Listed]), schedules.listing)


@schedule.command()
@click.argument("name", shell_complete=complete_name)
def enable(call: Invocation, name: str) -> None:
    """Switch a schedule on. It starts from now, with no run for the gap.

    pgdrain schedule enable weekly_digest
    """
    call.show(call.perform("schedule.set_active", Listed, name=name, active=True), schedules.one)


@schedule.command()
@click.argument("name", shell_complete=complete_name)
def disable(call: Invocation, name: str) -> None:
    """Switch a schedule off. A run that has begun goes on.

    pgdrain schedule disable weekly_digest
    """
    call.show(call.perform("schedule.set_active", Listed, name=name, active=False), schedules.one)


@schedule.command()
@click.argument("name", shell_complete=complete_name)
@click.option("--from", "since", required=True, metavar="ISO", help="The first instant, included.")
@click.option("--to", "until", required=True, metavar="ISO", help="The last instant, included.")
def backfill(call: Invocation, name: str, since: str, until: str) -> None:
    """Create a run for each past slot of a job that has not run, or has failed.

    pgdrain schedule backfill weekly_digest --from 2026-01-01 --to 2026-02-01
    """
    result = call.perform("schedule.backfill", Backfilled, name=name, since=since, until=until)
    call.show(result, schedules.backfilled)


@schedule.command("next", reach=Reach.NONE)
@click.argument("expression")
@click.option("--timezone", default="UTC", show_default=True, metavar="ZONE", help="An IANA zone.")
@click.option("--after", metavar="ISO", help="Start after this instant. [default: now]")
@click.option("--count", type=click.IntRange(1, 10_000), default=5, show_default=True)
def preview(
    call: Invocation, expression: str, timezone: str, after: str | None, count: int
) -> None:
    """Show when a cron expression fires. Needs no database or config.

    pgdrain schedule next "0 9 * * mon" --timezone Europe/Berlin
    """
    start = datetime.now(UTC) if after is None else instant(after, "--after")
    slots = list(itertools.islice(Cron(expression, timezone).after(start), count))
    local = [slot.astimezone(zone(timezone)) for slot in slots]
    call.show(
        [slot.isoformat() for slot in slots], lambda _: (f"{t:%a} {t.isoformat()}" for t in local)
    )
