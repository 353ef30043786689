"""`verify` and `history`."""

import sys
from typing import Any

import click

from pgdrain.errors import BadArgument, Busy, PgdrainError, Refused
from pgdrain.operations.lookup import instant
from pgdrain_cli.invocation import Invocation, common_options, complete_name
from pgdrain_cli.render import audit

_RECENT_RUNS = 30
_COUNTS = ("rows_overdue", "rows_exempt", "rows_failing")


@click.command()
@click.argument("policy", required=False, shell_complete=complete_name)
@click.option("--cutoff", metavar="ISO", help="Count the rows before this time instead.")
@common_options()
def verify(call: Invocation, policy: str | None, cutoff: str | None) -> None:
    """Count the rows that a policy should have taken. Changes nothing.

    It reads the whole table in short batches. The cutoff is that of the last complete run, or now
    minus `keep` minus `max_behind` if that is later. Without POLICY, it verifies each one that is
    enabled. Exits with 1 if a row is overdue, or if it cannot prove that none is.

    \b
    Examples:
      pgdrain verify
      pgdrain verify old_matches --json --stack pgdrain
    """
    if cutoff is not None:  # A malformed one is bad input, and not a policy that does not hold.
        instant(cutoff, "--cutoff")
    if policy is not None:
        each = [_verified(call, policy, cutoff)]
    elif names := call.perform("verify")["names"]:
        each = [_verified_or_why_not(call, name, cutoff) for name in names]
    else:  # Passing would prove nothing.
        raise BadArgument("No policy is applied and enabled. Name one, or run `pgdrain apply`.")
    result = each[0] if policy is not None else _summed_up(each)
    call.show(result | {"policies": each}, audit.verified, 0 if result["holds"] else 1)


def _verified(call: Invocation, name: str, cutoff: str | None) -> dict[str, Any]:
    bookmark, is_shown = None, sys.stderr.isatty()
    while True:
        found: dict[str, Any] = call.perform("verify", name=name, cutoff=cutoff, bookmark=bookmark)
        if not (bookmark := found.pop("bookmark")):
            holds = not (found["rows_overdue"] or found["rows_failing"] or found["unverified"])
            return found | {"holds": holds, "refusal": None}
        if is_shown:
            click.echo(f"Still counting {name}: {found['rows_overdue']:,} overdue so far", err=True)


def _verified_or_why_not(call: Invocation, name: str, cutoff: str | None) -> dict[str, Any]:
    try:
        return _verified(call, name, cutoff)
    except PgdrainError as error:
        if not (isinstance(error, Refused) or error.code == Busy.code):
            raise
        return {"policy": name, "holds": False, "refusal": str(error)}


def _summed_up(each: list[dict[str, Any]]) -> dict[str, Any]:
    totals = {key: sum(one.get(key, 0) for one in each) for key in _COUNTS}
    oldest = min(filter(None, (one.get("oldest") for one in each)), default=None)
    return totals | {"oldest": oldest, "holds": all(one["holds"] for one in each)}


@click.command()
@click.argument("name", required=False, shell_complete=complete_name)
@click.option("--since", metavar="ISO", help="Only the runs that were not over by then.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV for a spreadsheet.")
@common_options()
def history(call: Invocation, name: str | None, since: str | None, as_csv: bool) -> None:
    """List past runs, with who started and approved each.

    It shows the latest 30. With --since, --csv or --json it lists them all.

    \b
    Examples:
      pgdrain history old_matches
      pgdrain history --since 2026-01-01 --csv > runs.csv
    """
    if as_csv and call.as_json:
        raise BadArgument("--csv and --json each take standard output. Give one of the two.")
    is_whole = as_csv or call.as_json or since is not None
    asked = {"name": name, "since": since} | ({} if is_whole else {"most": _RECENT_RUNS})
    page = call.perform("history", **asked)
    runs = page["runs"]
    while is_whole and page["before"]:
        page = call.perform("history", **asked, before=page["before"])
        runs += page["runs"]
    if as_csv:
        audit.write_csv(runs, sys.stdout)
    else:
        call.show({"runs": runs, "has_more": page["before"] is not None}, audit.history)


COMMANDS = [verify, history]
