"""Overwrites some columns, and leaves the rows. filters/unscrubbed.py skips those done."""

from collections.abc import Iterable

from pgdrain.rows.actions.base import Action
from pgdrain.rows.table import Table
from pgdrain.rows.target import Scrubbed
from pgdrain.store import literal, quoted


class Scrub(Action):
    privileges = ("SELECT",)  # and UPDATE on its columns, which planning/scrubbing.py checks
    deletes = False

    def statement(self, table: Table, condition: str) -> str:
        return update(table.target.scrub, *table.expired_rows(condition))

    def lock(self, table: Table) -> str:
        """LOCK would need a grant on the whole table."""
        if table.bounds is not None:
            return self.explain(table)
        return "EXPLAIN " + update(table.target.scrub, f"ONLY {table.name}", "false")


def update(columns: Iterable[Scrubbed], source: str, condition: str) -> str:
    """A value has no cast here, because a cast would silently cut one that is too long."""
    changes = (f"{quoted(one.column)} = {literal(one.value)}" for one in columns)
    return f"UPDATE {source} SET {', '.join(changes)} WHERE {condition}"
