"""`erase`, `export` and `erasures`."""

import base64
import dataclasses
import sys
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from pgdrain.config import to_json
from pgdrain.errors import BadArgument
from pgdrain.operations.erasures import Asked, Replayed, Shown
from pgdrain.operations.exports import Packed, Preview, export_to
from pgdrain.tasks.erase.requests.ledger import Verdict
from pgdrain_cli import value_files
from pgdrain_cli.choosing import Reach
from pgdrain_cli.commands.work import work_here
from pgdrain_cli.invocation import Invocation, by_option, complete_name
from pgdrain_cli.options import Command, Group
from pgdrain_cli.out_files import draft_of
from pgdrain_cli.outcomes import Outcome
from pgdrain_cli.render import erasures as render

A = TypeVar("A", bound=Asked)
_subject = click.argument("subject", shell_complete=complete_name)


@click.command(cls=Command, spreads_itself=True)
@_subject
@click.argument("keys", nargs=-1, metavar="KEY...")
@value_files.file_option
@value_files.verbatim_option
@click.option("--dry-run", is_flag=True, help="Only show what it would take.")
@click.option("--yes", is_flag=True, help="Do not ask first, even at a terminal.")
@click.option("--approve", is_flag=True, help="Go on even past hold_above.")
@by_option
def erase(
    call: Invocation, subject: str, files: tuple[str, ...], dry_run: bool, yes: bool, **more: Any
) -> None:
    """Erase people for good, from the tables and the archives.

    It records a request for each key, and carries out those that are due. At a terminal, it first
    shows what it will take, and asks. Exits with 1 if a request needs a person.

    pgdrain erase user 4711
    pgdrain erase user --file ids.txt --dry-run
    """
    headers = "id", "key", "uuid", "email", "username", subject, f"{subject}_id"
    keys = [*more["keys"], *value_files.read(files, *headers, verbatim=more["verbatim"])]
    if sys.stderr.isatty() and not (yes or dry_run or sys.stdin.isatty()):
        raise BadArgument(
            "Its input is no terminal, so it cannot ask. Add --dry-run, and then --yes."
        )
    call.by = more["by"]

    def asked(one: Invocation) -> dict[str, Any]:
        in_file = one.config().subjects.get(subject) if one.has_config and not one.stack else None
        return {"subject": subject, "keys": keys, "expected": in_file and to_json(in_file)}

    def look(one: Invocation) -> None:
        seen = one.perform("erase.preview", Preview, **asked(one))
        has_obstacles = seen.refused or seen.problems or any(p.obstacle for p in seen.people)
        one.show(seen, render.preview, 1 if has_obstacles else 0)

    def carry_out(one: Invocation) -> None:
        result = _carried_out(
            one, one.perform("erase", Asked, approve=more["approve"], **asked(one))
        )
        one.show(result, render.asked, 0 if _went_well(one, result) else 1)

    only_looking = dataclasses.replace(call, changes=False)
    if dry_run:
        only_looking.each(look)
        return
    if sys.stdin.isatty() and not yes:
        _confirm(call, only_looking.gather(look))
    call.each(carry_out, in_turn=True)


def _confirm(call: Invocation, seen: Outcome) -> None:
    """Nothing may be erased in a database whose rows the user has not been shown."""
    each = seen.result["databases"].values() if call.members else ()
    click.echo(seen.text, err=True)
    if not all(isinstance(one, Preview) for one in each):
        raise BadArgument("Nothing was erased. Mend that, or name the others with --database.")
    if not click.confirm("Erase this for good?", err=True):
        raise BadArgument("Nothing was erased, and no request was made.")


@click.command(cls=Command, reach=Reach.ONE)
@_subject
@click.argument("key")
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="FILE.zip", help="A new file."
)
def export(call: Invocation, subject: str, key: str, out: Path) -> None:
    """Write the live and archived rows that an erasure would reach to a zip file.

    pgdrain export user 4711 --out user-4711.zip
    """
    if out.exists():
        raise BadArgument(f"--out: {out} exists. Remove it, or name another file.")
    with draft_of(out, may_replace=False) as draft, draft.open("wb") as file:
        if call.stack:
            packed = call.perform("export", Packed, subject=subject, key=key)
            index, _ = packed.index, file.write(base64.b64decode(packed.zip))
        else:
            index = export_to(call.db, subject, key, file)
    call.show(index, lambda one: render.exported(one, out), 1 if index.problems else 0)


@click.group(cls=Group, default="list")
def erasures() -> None:
    """List the requests to erase, cancel one, or repeat them after a backup was restored.

    pgdrain erasures --since 2026-01-01 --csv
    pgdrain erasures cancel user 4711
    """


@erasures.command("list", reach=Reach.ALL)
@click.option("--since", metavar="ISO", help="Leave out those that ended before.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a line for each request.")
def list_all(call: Invocation, since: str | None, as_csv: bool) -> None:
    """Show each request, with its state, its times and its counts. `list` can be left out.

    pgdrain erasures list --since 2026-01-01 --csv
    """
    if as_csv and call.as_json:
        raise BadArgument("Give either --csv or --json.")
    requests = call.perform("erasures.list", list[Shown], since=since)
    if as_csv:
        call.show_csv(requests, render.write_csv)
    else:
        call.show(requests, render.listing)


@erasures.command()
@_subject
@click.argument("key")
@click.option("--force", is_flag=True, help="Also one that has begun and is stuck.")
@by_option
def cancel(call: Invocation, by: str | None, **asked: Any) -> None:
    """End a request that has not begun.

    pgdrain erasures cancel user 4711
    """
    call.by = by
    call.show(call.perform("erasures.cancel", Shown, **asked), render.request)


@erasures.command(in_turn=True)
@click.option("--approve", is_flag=True, help="Erase them again, and cancel what was cancelled.")
@by_option
def replay(call: Invocation, approve: bool, by: str | None) -> None:
    """After a backup was restored, show who in the ledger is back.

    Exits with 1 while anyone is, or may be.

    pgdrain erasures replay
    pgdrain erasures replay --approve
    """
    call.by = by
    result = _carried_out(call, call.perform("erasures.replay", Replayed, approve=approve))
    left = {Verdict.UNSURE} if approve else {Verdict.UNSURE, Verdict.BACK, Verdict.CANCELLED}
    is_over = not (result.problems or any(one.verdict in left for one in result.people))
    call.show(result, render.replayed, 0 if is_over and _went_well(call, result) else 1)


def _carried_out(call: Invocation, asked: A) -> A:
    """A stack's workers do that themselves."""
    if call.stack or not asked.runs:
        return asked
    for run_id in asked.runs:
        work_here(call, run_id, "erasing", workers=1)
    ids = [one.id for one in asked.requests]
    return replace(asked, requests=call.perform("erasures.list", list[Shown], ids=ids))


def _went_well(call: Invocation, asked: Asked) -> bool:
    """A request may wait for its grace, its window or a stack's workers."""

    def was_left(one: Shown) -> bool:
        return one.state == "erasing" and one.run_id in asked.runs and not call.stack

    return not asked.refused and not any(
        r.is_open and (r.reason or was_left(r)) for r in asked.requests
    )
