"""What would make a policy do harm or do nothing, without any error. Only a person is told."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from psycopg import sql

from pgdrain.config import Policy
from pgdrain.notices import Code, Notice
from pgdrain.planning.analysis import MOST_SAMPLED_PAGES
from pgdrain.store import Transaction
from pgdrain.tables import catalog, relations, sample
from pgdrain.tables.family.joins import quoted
from pgdrain.tables.sample import ON_PAGE
from pgdrain.tables.table import Table
from pgdrain.tables.target import Target, enclosed

# The zero of Go, .NET and Python; of Windows; of SQL Server; of spreadsheets; and of Unix.
_ZEROS = ("0001-01-01", "1601-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "1970-01-01")
_SECONDS = 2


def in_the_catalog(tx: Transaction, target: Target, going: list[int]) -> Iterator[Notice]:
    """`going` are the other tables that lose rows."""
    scrubbed = {one.column for one in target.scrub}
    for one in relations.large_object_columns(tx, [target.oid, *going]):
        if not scrubbed or one.column in scrubbed:
            yield Notice(
                Code.LARGE_OBJECTS,
                f"{one.column} of {one.label} may refer to large objects, which stay in the "
                "database, and out of any archive, when the row lets go of them. Run vacuumlo "
                "after each run, or add the lo_manage trigger of the extension lo.",
            )
    if relations.is_hypertable(tx, target.schema, target.name):
        yield Notice(
            Code.HYPERTABLE,
            f"{target.label} is a TimescaleDB hypertable, with which pgdrain has not been tested. "
            "It deletes from each chunk directly, which is reported to remove nothing from a "
            "compressed chunk, and `verify` may not see those rows either. Prefer TimescaleDB's "
            "add_retention_policy.",
        )


def placeholders(tx: Transaction, policy: Policy, table: Table) -> Iterator[Notice]:
    """Times that a program wrote to mean "never" or "not yet". Numbers have a floor for that."""
    target, found = table.target, []
    if target.floor is not None:
        return
    # A zone may move such a time into the day before or after.
    day = sql.SQL(
        "CASE WHEN {0} = '-infinity' THEN '-infinity' ELSE (SELECT pgdrain_zero::text"
        " FROM pg_catalog.unnest({1}::date[]) pgdrain_zero"
        " WHERE {0}::date BETWEEN pgdrain_zero - 1 AND pgdrain_zero + 1) END AS day"
    ).format(target.time, list(_ZEROS))
    early = sample.is_ancient(target)
    pages = sample.spread(catalog.size(tx, table.oid).pages, MOST_SAMPLED_PAGES)
    rows = sample.on_each_page(pages, table.select(day, ON_PAGE, early, *table.row_tests))
    query = "SELECT DISTINCT day FROM ({}) met WHERE day IS NOT NULL ORDER BY 1"
    with suppress(*sample.SLOW_OR_FAULTY), tx.limited(_SECONDS):
        found = tx.all(str, sql.SQL(query).format(rows))
    if not found:
        return
    time = enclosed(policy.expression) if policy.expression else quoted(target.column)
    where = f"{enclosed(policy.where)} and " if policy.where else ""
    line = "where = " + msgspec.json.encode(f"{where}{time} >= '1971-01-01'").decode()
    cure = f"leave them out with `where`:\n{line}"
    if policy.partitions != "rows":
        cure = 'set partitions = "rows", and ' + cure
    yield Notice(
        Code.PLACEHOLDER_TIME,
        f"In some rows {target.time_label} is {' or '.join(found)}, which "
        f'programs often write to mean "never" or "not yet". A run would {target.verb} them. '
        f"If they should stay, {cure}",
        config=line,
    )
