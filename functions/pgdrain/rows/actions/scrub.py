"""Overwrites some columns, and leaves the rows. filters/unscrubbed.py skips those done."""

from collections.abc import Iterable

from pgdrain.rows.actions.base import Action
from pgdrain.rows.table import Table
from pgdrain.rows.target import Scrubbed
from pgdrain.store import listed, literal, quoted, typed


class Scrub(Action):
    privileges = ("SELECT",)  # and UPDATE on its columns, which planning/scrubbing.py checks
    deletes = False

    def statement(self, table: Table, condition: str) -> str:
        return update(table.target.scrub, *table.expired_rows(condition))

    def bounded(self, table: Table, condition: str, most: int, is_a_trial: bool = False) -> str:
        """For a sink, it first reads the old values. Its batch sees one snapshot throughout."""
        if is_a_trial or not self.returns_rows:
            return self.statement(table, condition)
        (shape,), scrub = table.old_forms, table.target.scrub
        old = [table.target.qualified(one.name) for one in shape.columns]
        new = [f"{typed(c.value, c.type)} AS {quoted(shape.afters[c.column].name)}" for c in scrub]
        read = table.select(listed(["ctid", *old, *new]), table.expired(condition))
        those = table.rows("ctid = ANY (ARRAY(SELECT ctid FROM pgdrain_old))")
        return (
            f"WITH pgdrain_old AS MATERIALIZED ({read}), pgdrain_new AS ({update(scrub, *those)})"
            f" SELECT {listed(quoted(one.name) for one in shape.fields)} FROM pgdrain_old"
        )

    def lock(self, table: Table) -> str:
        """LOCK would need a grant on the whole table."""
        if table.bounds is not None:
            return self.explain(table)
        return "EXPLAIN " + update(table.target.scrub, f"ONLY {table.name}", "false")


def update(columns: Iterable[Scrubbed], source: str, condition: str) -> str:
    """A value has no cast here, because a cast would silently cut one that is too long."""
    changes = (f"{quoted(one.column)} = {literal(one.value)}" for one in columns)
    return f"UPDATE {source} SET {', '.join(changes)} WHERE {condition}"
