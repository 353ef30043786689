"""What the control tables can tell an auditor about a period. `report` puts it on a page."""

from datetime import datetime, timedelta

from msgspec import Struct

from pgdrain.archive import owners, places, records
from pgdrain.control import history, settings, versions
from pgdrain.errors import BadArgument
from pgdrain.operations import exemptions
from pgdrain.operations.audit import reach, rules, runs
from pgdrain.operations.lookup import control_tables, instant
from pgdrain.rows.holds.exemptions import together
from pgdrain.store import Database, schema
from pgdrain.tasks.erase.requests import records as requests

_A_YEAR = timedelta(days=366)


class Hold(exemptions.Exemption):
    count: int
    values: list[str]


class Audit(Struct):
    dbname: str
    now: datetime
    since: datetime
    gone_to: datetime | None
    policies: list[rules.Rule]
    subjects: list[rules.Rule]
    runs: runs.Runs
    holds: list[Hold]
    erasures: list[requests.Request]
    with_archives: list[str]  # the policies that have or had one
    copied_into: dict[str, list[str]]
    not_reached: dict[str, list[str]]


def audit(db: Database, since: str | None = None) -> Audit:
    """It only reads."""
    asked = None if since is None else instant(since, "--since")
    with control_tables(db, read_only=True) as tx:
        now, every_version = settings.get(tx).now, versions.listing(tx)
        start = asked or now - _A_YEAR
        if start > now:
            raise BadArgument(f"--since: {since} lies in the future. Give the period's start.")
        gone_to, dbname = history.gone_to(tx, start), schema.find_ledger(tx).database
        holds = list(exemptions.described(tx, together(tx, start), Hold))
        erasures = requests.listing(tx, since=start)
        with_archives = {name for name, _ in places.of_archives(tx)}
        with_archives |= {one.policy for one in records.listing(tx, owners.route(tx)) if one.policy}
    policies, subjects = rules.in_force_since(every_version, start)
    tallied = runs.tally(db, policies, max(start, gone_to or start), now)
    return Audit(
        *(dbname, now, start, gone_to, policies, subjects, tallied),
        *(holds, erasures, sorted(with_archives)),
        copied_into=reach.copied_into(db),
        not_reached=reach.not_reached(db),
    )
