"""`verify`."""

import click

from pgdrain.errors import BadArgument, Busy, PgdrainError, Refused
from pgdrain.operations import plain
from pgdrain.operations.lookup import instant
from pgdrain.operations.verify import Verified
from pgdrain_cli import verifying
from pgdrain_cli.choosing import Reach
from pgdrain_cli.invocation import Invocation, complete_name
from pgdrain_cli.options import Command
from pgdrain_cli.render.verify import NotVerified, verified

_COUNTS = ("rows_overdue", "rows_exempt", "rows_failing")


@click.command(cls=Command, reach=Reach.ALL)
@click.argument("policy", required=False, shell_complete=complete_name)
@click.option("--cutoff", metavar="ISO", help="Count the rows before this time instead.")
def verify(call: Invocation, policy: str | None, cutoff: str | None) -> None:
    """Count the rows that a policy should have taken. Changes nothing.

    It reads the whole table in short batches. The cutoff is that of the last complete run, or now
    minus `keep` minus `max_behind` if that is later. Without POLICY, it verifies each one that is
    enabled. Exits with 1 if a row is overdue, or if it cannot prove that none is.

    pgdrain verify
    pgdrain verify old_matches --json --stack pgdrain
    """
    if cutoff is not None:  # A malformed one is bad input, and not a policy that does not hold.
        instant(cutoff, "--cutoff")
    each: list[Verified | NotVerified]
    if policy is not None:
        each = [verifying.verified(call, policy, cutoff)]
    elif names := call.perform("verify", dict[str, list[str]])["names"]:
        each = [_verified_or_why_not(call, name, cutoff) for name in names]
    else:  # Passing would prove nothing.
        raise BadArgument("No policy is applied and enabled. Name one, or run `pgdrain apply`.")
    counted, holds = [one for one in each if isinstance(one, Verified)], all(o.holds for o in each)
    totals = {key: sum(getattr(one, key) for one in counted) for key in _COUNTS}
    oldest = min(filter(None, (one.oldest for one in counted)), default=None)
    result = plain(each[0]) if policy is not None else totals | {"oldest": oldest, "holds": holds}
    call.show(result | {"policies": each}, lambda _: verified(each), 0 if holds else 1)


def _verified_or_why_not(call: Invocation, name: str, cutoff: str | None) -> Verified | NotVerified:
    try:
        return verifying.verified(call, name, cutoff)
    except PgdrainError as error:
        if not (isinstance(error, Refused) or error.code == Busy.code):
            raise
        return NotVerified(name, str(error))
