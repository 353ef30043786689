"""What would make a policy do harm or do nothing: large objects, replication, and the like."""

from collections.abc import Iterator
from contextlib import suppress

from pgdrain.config import Policy
from pgdrain.errors import Code, Notice, Refused, first_few
from pgdrain.rows import sample
from pgdrain.rows.family import Effect, Family
from pgdrain.rows.partitions import Tree
from pgdrain.rows.table import Table
from pgdrain.rows.target import Target
from pgdrain.store import Transaction, quoted
from pgdrain.tables import publications, relations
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


def check_publications(
    tx: Transaction, policy: Policy, tree: Tree, family: Family
) -> Iterator[Notice]:
    deleted: set[int] = set()
    updated: set[int] = set()
    (updated if policy.scrub else deleted).update(one.oid for one in tree.by_rows)
    for link in family.links:
        if link.effect is not Effect.BLOCKS:
            tables = link.only_in or family.members[link.child].tree
            (deleted if link.takes_the_child else updated).update(tables)
    whole = {*tree.labels} if policy.partitions != "rows" else set()
    found = publications.of_tables(tx, sorted(deleted | updated | whole))
    listing = {one.oid for one in found if one.has_column_list}
    for one in found:
        if one.deletes and one.oid in deleted:
            _require_identity(one, "DELETE", may_be_full=one.oid not in listing)
        if one.updates and one.oid in updated:
            _require_identity(one, "UPDATE", may_be_full=one.oid not in listing)
    if names := sorted({one.publication for one in found if one.oid in whole}):
        yield Notice(
            Code.PUBLICATION,
            f"The table is published by {first_few(names)}. Logical replication "
            "carries no DETACH or DROP, so subscribers keep the rows of each partition that goes "
            'whole. Give them a policy of their own, or set partitions = "rows".',
            config='partitions = "rows"',
        )


def _require_identity(one: publications.Published, statement: str, *, may_be_full: bool) -> None:
    """`may_be_full` is false under a column list, with which REPLICA IDENTITY FULL cannot work."""
    if not one.has_identity:
        fault, cure = "has no replica identity", "Add a primary key on published columns"
    elif one.filtered_by:
        fault = (
            f"its replica identity lacks {', '.join(one.filtered_by)}, which the row filter reads"
        )
        cure = "Add that to a unique index, and name the index in REPLICA IDENTITY USING INDEX"
    elif one.unlisted:
        fault = f"the column list lacks {', '.join(one.unlisted)} of its replica identity"
        cure = "Add that to the publication's column list"
    elif one.has_column_list and one.is_identity_full:
        fault = "has both a column list and REPLICA IDENTITY FULL"
        cure = "Remove the column list, or make a key on published columns the replica identity"
    else:
        return
    raise Refused(
        f"table: {one.label} is in the publication {one.publication} but {fault}, so Postgres "
        f"rejects every {statement} that reaches it. {cure}"
        + (", or run:" if may_be_full else "."),
        code=Code.NO_REPLICA_IDENTITY,
        sql=f"ALTER TABLE {one.label} REPLICA IDENTITY FULL;" if may_be_full else None,
    )
