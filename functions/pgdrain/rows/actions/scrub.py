"""Overwrites some columns, and leaves the rows. filters/unscrubbed.py skips those done."""

from pgdrain.rows.actions.base import Action
from pgdrain.rows.overwriting import assignments
from pgdrain.rows.table import Table
from pgdrain.store import listed, quoted


class Scrub(Action):
    privileges = ("SELECT",)  # and UPDATE on its columns, which rows/scrubbing.py checks
    deletes = False

    def statement(self, table: Table, condition: str) -> str:
        """It lacks the check of computed values, because `plan` needs no control schema."""
        return _update(table, *table.expired_rows(condition), is_checked=False)

    def bounded(self, table: Table, condition: str, most: int, is_a_trial: bool = False) -> str:
        """For a sink, it first reads the old values. Its batch sees one snapshot throughout."""
        if is_a_trial or not self.returns_rows:
            return _update(table, *table.expired_rows(condition))
        (shape,), scrub = table.old_forms, table.target.scrub
        old = [table.target.qualified(one.name) for one in shape.columns]
        new = [f"{c.new} AS {quoted(shape.afters[c.column].name)}" for c in scrub]
        read = table.select(listed(["ctid", *old, *new]), table.expired(condition))
        those = table.rows("ctid = ANY (ARRAY(SELECT ctid FROM pgdrain_old))")
        return (
            f"WITH pgdrain_old AS MATERIALIZED ({read}), pgdrain_new AS ({_update(table, *those)})"
            f" SELECT {listed(quoted(one.name) for one in shape.fields)} FROM pgdrain_old"
        )

    def lock(self, table: Table) -> str:
        """LOCK would need a grant on the whole table."""
        if table.bounds is not None:
            return self.explain(table)
        source = f"ONLY {table.name} AS {quoted(table.target.name)}"
        return "EXPLAIN " + _update(table, source, "false", is_checked=False)


def _update(table: Table, source: str, condition: str, is_checked: bool = True) -> str:
    alias = quoted(table.target.name) if is_checked else None
    return f"UPDATE {source} SET {assignments(table.target.scrub, alias)} WHERE {condition}"
