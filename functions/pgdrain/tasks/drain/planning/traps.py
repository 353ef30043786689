"""What would make a policy do harm or do nothing, without any error."""

from collections.abc import Iterator
from contextlib import suppress

from pgdrain.errors import Refused
from pgdrain.notices import Code, Notice
from pgdrain.rows import sample
from pgdrain.rows.table import Table
from pgdrain.rows.target import Target
from pgdrain.store import Transaction, quoted
from pgdrain.tables import relations
from pgdrain.tasks.drain.planning.analysis import MOST_SAMPLED_PAGES

_SECONDS = 2


def large_objects(tx: Transaction, target: Target, going: list[int]) -> Iterator[Notice]:
    """`going` are the other tables that lose rows."""
    scrubbed = {one.column for one in target.scrub}
    for one in relations.large_object_columns(tx, [target.oid, *going]):
        if not one.is_managed and (not scrubbed or one.column in scrubbed):
            yield Notice(
                Code.LARGE_OBJECTS,
                f"{one.column} of {one.label} may refer to large objects, which stay in the "
                "database when the row lets go of them. Run vacuumlo after each run, or add the "
                "lo_manage trigger of the extension lo.",
            )


def require_no_large_objects(tx: Transaction, oids: list[int]) -> None:
    """For `archive`. A column of the type oid may also hold other things, such as tables' oids."""
    for one in relations.large_object_columns(tx, oids):
        if one.is_managed or one.is_declared or _may_refer_to_one(tx, one):
            raise Refused(
                f"archive: {one.column} of {one.label} refers to large objects, and an archive "
                "would hold only their numbers, so a restore could not bring them back. Keep their "
                "contents in a bytea column, or remove `archive`.",
                code=Code.BAD_ARCHIVE,
            )


def _may_refer_to_one(tx: Transaction, one: relations.LargeObjects) -> bool:
    column = f"pgdrain_row.{quoted(one.column)}"
    value = f"ANY ({column}::oid[])" if one.is_array else column
    objects = "SELECT FROM pg_catalog.pg_largeobject_metadata pgdrain_object"
    query = f"{objects}, {one.label} pgdrain_row WHERE pgdrain_object.oid = {value}"
    with suppress(*sample.SLOW_OR_FAULTY), tx.limited(_SECONDS):
        return bool(tx.run(f"{query} AND EXISTS ({objects}) LIMIT 1"))
    return True


def hypertables(tx: Transaction, oids: list[int]) -> Iterator[Notice]:
    for label, is_compressed in relations.hypertables(tx, oids):
        if is_compressed:
            raise Refused(
                f"table: {label} is a TimescaleDB hypertable with compression, and pgdrain "
                "cannot see or delete the rows of a compressed chunk. Use TimescaleDB's "
                "add_retention_policy, or decompress its chunks and turn compression off.",
                code=Code.HYPERTABLE,
            )
        yield Notice(
            Code.HYPERTABLE,
            f"{label} is a TimescaleDB hypertable, with which pgdrain has not been tested. It "
            "is refused once compression is turned on. Prefer TimescaleDB's add_retention_policy.",
        )


def placeholders(tx: Transaction, table: Table) -> Iterator[Notice]:
    """Tells of the times that mean "never", because a person may expect those rows to go."""
    target, found = table.target, []
    if target.floor is not None or target.expires_placeholders:
        return
    day, pages = f"{target.time}::date::text AS day", sample.pages_of(tx, table, MOST_SAMPLED_PAGES)
    rows = sample.on_pages(table, pages, day, target.means_never(), *table.row_tests)
    with suppress(*sample.SLOW_OR_FAULTY), tx.limited(_SECONDS):
        found = tx.all(str, f"SELECT DISTINCT day FROM ({rows}) met ORDER BY 1")
    if found:
        yield Notice(
            Code.PLACEHOLDER_TIME,
            f"In some rows {target.time_label} is {' or '.join(found)}, which programs often "
            'write to mean "never" or "not yet". Those rows stay. If they should expire, set '
            'placeholder_times = "expire".',
        )
