"""`report`."""

import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import click
from msgspec.structs import asdict

from pgdrain.errors import BadArgument
from pgdrain.operations.lookup import instant
from pgdrain_cli.choosing import Reach
from pgdrain_cli.invocation import Invocation, login_name
from pgdrain_cli.options import Command
from pgdrain_cli.out_files import draft_of
from pgdrain_cli.render.text import some, wrapped
from pgdrain_cli.report import facts, page
from pgdrain_cli.report.findings import Level, Verdict
from pgdrain_cli.report.page import Judged, Report


@click.command(cls=Command, reach=Reach.ALL, spreads_itself=True)
@click.option("--since", metavar="ISO", help="The start of the period. [default: a year ago]")
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE.html", help="The page.")
def report(call: Invocation, since: str | None, out: Path | None) -> None:
    """Write one page for an auditor. Changes nothing in the database.

    It has each policy in words, with its changes and runs, and the holds, erasures and archives.
    It verifies each enabled policy, so it takes as long as `verify`. It writes the page even when
    something needs attention or could not be checked, and then exits with 1.

    pgdrain report --out audit.html
    pgdrain report --since 2026-01-01 --json --stack pgdrain
    """
    if not (out or call.as_json):
        raise BadArgument("Name the page to write, as in --out audit.html, or give --json.")
    if since is not None:
        instant(since, "--since")
    if out and os.path.lexists(out) and not _is_a_report(out):
        raise BadArgument(f"--out: {out} exists, and is not an earlier report. Name another.")

    def look(one: Invocation) -> None:
        one.show(page.judged(facts.gather(one, since)), lambda _: ())

    with draft_of(out, may_replace=True) if out else nullcontext() as draft:
        if (outcome := call.gather(look)).is_error:
            call.tell(outcome)  # No database has answered, so this exits.
        each = outcome.result["databases"] if call.members else {"": outcome.result}
        whole = Report(
            {name: one for name, one in each.items() if isinstance(one, Judged)},
            {name: one["error"] for name, one in each.items() if not isinstance(one, Judged)},
            [name for name in call.fleet if name not in each],
            login_name(),
        )
        if draft:
            draft.write_text(page.html(whole), encoding="utf-8")
    result = outcome.result if call.members else asdict(outcome.result)
    result |= {"verdict": whole.verdict, "headline": whole.headline, "out": out and str(out)}
    call.show(result, lambda _: _summary(whole, out), int(whole.verdict is not Verdict.HOLDS))


def _is_a_report(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return page.MARK.encode() in file.read(1000)
    return False


def _summary(whole: Report, out: Path | None) -> Iterator[str]:
    yield from wrapped((f"Wrote {out}. " if out else "") + whole.headline)
    said = [
        ": ".join(filter(None, [name, one.policy, one.text]))
        for name, one in whole.findings
        if one.level in (Level.ATTENTION, Level.UNPROVEN)
    ]
    for line in some(said):
        yield from wrapped(line, "  - ")
