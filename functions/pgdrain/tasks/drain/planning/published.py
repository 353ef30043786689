"""What logical replication means for a policy's tables."""

from collections.abc import Iterator

from pgdrain.config import Policy
from pgdrain.errors import Refused
from pgdrain.notices import Code, Notice, first_few
from pgdrain.rows.family.graph import Effect, Family
from pgdrain.rows.partitions import Tree
from pgdrain.store import Transaction
from pgdrain.tables import publications
from pgdrain.tables.publications import Published


def check(tx: Transaction, policy: Policy, tree: Tree, family: Family) -> Iterator[Notice]:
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


def _require_identity(one: Published, statement: str, *, may_be_full: bool) -> None:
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
