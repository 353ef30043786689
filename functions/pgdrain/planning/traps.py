"""What would make a policy do harm or do nothing, without any error. Only a person is told."""

from collections.abc import Iterator
from contextlib import suppress

from psycopg import sql

from pgdrain.notices import Code, Notice
from pgdrain.planning.analysis import MOST_SAMPLED_PAGES
from pgdrain.store import Transaction
from pgdrain.tables import catalog, relations, sample
from pgdrain.tables.placeholders import is_one as is_placeholder
from pgdrain.tables.sample import ON_PAGE
from pgdrain.tables.table import Table
from pgdrain.tables.target import Target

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


def placeholders(tx: Transaction, table: Table) -> Iterator[Notice]:
    """Tells of the times that mean "never", because a person may expect those rows to go."""
    target, found = table.target, []
    if target.floor is not None or target.expires_placeholders:
        return
    day = sql.SQL("{}::date::text AS day").format(target.time)
    pages = sample.spread(catalog.size(tx, table.oid).pages, MOST_SAMPLED_PAGES)
    rows = table.select(day, ON_PAGE, is_placeholder(target.time), *table.row_tests)
    query = sql.SQL("SELECT DISTINCT day FROM ({}) met ORDER BY 1")
    with suppress(*sample.SLOW_OR_FAULTY), tx.limited(_SECONDS):
        found = tx.all(str, query.format(sample.on_each_page(pages, rows)))
    if found:
        yield Notice(
            Code.PLACEHOLDER_TIME,
            f"In some rows {target.time_label} is {' or '.join(found)}, which programs often "
            'write to mean "never" or "not yet". Those rows stay. If they should expire, set '
            'placeholder_times = "expire".',
        )
