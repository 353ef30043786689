"""`restore` and `archive check`."""

from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict, replace

from pgdrain.config import location
from pgdrain.control import WORKING
from pgdrain.errors import BadArgument
from pgdrain.operations.archive_check import Checked
from pgdrain.operations.archive_list import Listing
from pgdrain.operations.restore import Begun
from pgdrain_cli.choosing import Reach
from pgdrain_cli.commands.work import work_here, workers_option
from pgdrain_cli.invocation import Invocation, by_option, complete_name, login_name
from pgdrain_cli.options import Command, Group
from pgdrain_cli.render import archives, receipts

_run = click.argument("run", required=False, shell_complete=complete_name)
_from = click.option(
    "--from", "source", metavar="LOCATION", help="A run's folder, in place of RUN."
)


@click.command(cls=Command, reach=Reach.ONE, in_turn=True)
@_run
@_from
@click.option("--key", "keys", multiple=True, metavar="VALUE", help="Only this row and its family.")
@click.option("--schema", "only_schema", metavar="NAME", help="Only this schema's rows.")
@click.option("--into", metavar="SCHEMA", help="Make plain tables there, and touch nothing else.")
@click.option(
    "--map",
    "maps",
    multiple=True,
    metavar="TABLE.OLD=NEW",
    help="A column's new name, or a table's.",
)
@click.option(
    "--skip", "skips", multiple=True, metavar="TABLE.COLUMN", help="Leave its values out."
)
@click.option(
    "--label", "labels", multiple=True, metavar="TABLE.COLUMN.OLD=NEW", help="A renamed enum label."
)
@click.option("--accept-changes", is_flag=True, help="Allow a new type that could alter a value.")
@click.option(
    "--pace",
    type=click.Choice(["gentle", "normal", "fast"], case_sensitive=False),
    help="[default: the policy's]",
)
@workers_option
@by_option
def restore(
    call: Invocation, source: str | None, workers: int, by: str | None, **asked: Any
) -> None:
    """Put back the rows that a run archived. It overwrites nothing.

    RUN is a run's id, or a policy's name for its latest run that archived anything. A whole restore
    first stops that policy. The same command goes on with one that was interrupted. Exits with 1 if
    a row could not come back as it was.

    pgdrain restore old_orders
    pgdrain restore old_orders --key 4711
    pgdrain restore --from s3://acme/old_orders/RUN-FOLDER --into look
    """
    by = by or login_name() or "pgdrain"
    begun = call.perform("restore", Begun, source=_source(call, source), by=by, **asked)
    if said := call.text(begun, archives.first_steps):
        click.echo(said, err=True)
    if call.stack:
        call.show(begun, receipts.receipt, 1 if begun.next_step else 0)
        return
    receipt = replace(begun, **asdict(work_here(call, begun.run_id, begun.policy, workers)))
    if receipt.state in WORKING:
        click.echo(
            f"Stopped at a commit. To go on: pgdrain restore {receipt.run_id}{call.where}", err=True
        )
    is_whole = receipt.state == "complete" and not receipt.rows_blocked
    is_whole &= not (receipt.restore and receipt.restore.keys_not_found)
    call.show(receipt, receipts.receipt, 0 if is_whole else 1)


@click.group(cls=Group)
def archive() -> None:
    """Look after archives.

    pgdrain archive list
    pgdrain archive check old_orders
    """


@archive.command("list", reach=Reach.ALL)
@click.argument("policy", required=False, shell_complete=complete_name)
def list_all(call: Invocation, policy: str | None) -> None:
    """List each archived run, with its rows, its size and when it expires.

    It reads the archive itself, so it also finds runs that have left the history.

    pgdrain archive list old_orders
    """
    result = call.perform("archive.list", Listing, policy=policy)
    call.show(result, archives.listing, 1 if result.problems else 0)


@archive.command()
@click.argument("policy", required=False, shell_complete=complete_name)
def adopt(call: Invocation, policy: str | None) -> None:
    """Let this database remove its archives when they expire, and erase from them.

    A database that was moved or restored cannot tell itself from a copy, so it changes no archive
    that it did not write. Never run this in a copy whose original is still in use.

    pgdrain archive adopt
    pgdrain archive adopt old_orders
    """
    call.show(call.perform("archive.adopt", Listing, policy=policy), archives.adopted)


@archive.command()
def disown(call: Invocation) -> None:
    """In a copy of a database, leave to the original the archives that it wrote.

    The copy then no longer restores from them, erases from them or removes them. Never run this in
    a database that has taken the original's place.

    pgdrain archive disown
    """
    call.show(call.perform("archive.disown", list[int]), archives.disowned)


@archive.command(reach=Reach.ALL)
@_run
@_from
def check(call: Invocation, run: str | None, source: str | None) -> None:
    """Read every file of a run's archive against its manifest.

    With --from, it needs no database. Exits with 1 if a file is missing or damaged.

    pgdrain archive check 7
    """
    result = call.perform("archive.check", Checked, run=run, source=_source(call, source))
    call.show(result, archives.checked, 1 if result.problems else 0)


def _source(call: Invocation, source: str | None) -> str | None:
    """A folder's path is made whole, because the run keeps it."""
    if not source or ":/" in source:
        return source
    if call.stack:
        raise BadArgument(f"--from: a stack cannot read a folder. Give {location.S3}bucket/prefix.")
    return str(Path(source).absolute())
