"""Says why a row takes too long to delete, from what its DELETE sets off."""

from pgdrain.config import Limits
from pgdrain.draining.lease import DrainLease
from pgdrain.notices import first_few
from pgdrain.planning import references
from pgdrain.store import Database
from pgdrain.tables.family import loading


def explain(db: Database, lease: DrainLease, limits: Limits) -> str:
    with db.transaction() as tx:
        family = loading.load(tx, lease.target)
        reach = references.follow(tx, lease.target, family, [lease.target.oid, lease.plan.oid])
    causes = []
    if reach.triggers:
        causes.append(f"It runs the {first_few(reach.triggers, 5)}, which may be slow.")
    if reach.acted_on:
        causes.append(
            f"Its foreign keys act on {first_few(reach.acted_on, 5)}. If many rows there refer "
            "to it, list their table in `children` and set split_families = true."
        )
    if reach.unindexed:
        causes.append(
            f"The foreign key on {first_few(reach.unindexed, 5)} has no index. `pgdrain plan` "
            "shows the index to create."
        )
    causes = causes or ["Its values may be very large, or the database overloaded."]
    return (
        f"{'Scrubbing' if lease.target.scrub else 'Deleting'} this one row takes longer than "
        f"statement_timeout ({limits.statement_timeout}). {' '.join(causes)} "
        "You can raise statement_timeout under [database]."
    )


def of_filters(keys: str, limits: Limits) -> str:
    return (
        f"Testing {keys} on this one row takes longer than statement_timeout "
        f"({limits.statement_timeout}), so the row may be one that should stay. Make "
        f"{keys} faster, or raise statement_timeout under [database]."
    )
