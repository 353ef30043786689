"""Overwrites some columns, and leaves the rows. filters/unscrubbed.py skips those done."""

from collections.abc import Iterable

from psycopg import sql

from pgdrain.rows.actions.base import Action
from pgdrain.rows.table import Table
from pgdrain.rows.target import Scrubbed


class Scrub(Action):
    privileges = ("SELECT",)  # and UPDATE on its columns, which planning/scrubbing.py checks
    deletes = False

    def statement(self, table: Table, condition: sql.Composable) -> sql.Composed:
        return update(table.target.scrub, *table.expired_rows(condition))

    def lock(self, table: Table) -> sql.Composed:
        """LOCK would need a grant on the whole table."""
        if table.bounds is not None:
            return self.explain(table)
        source = sql.SQL("ONLY {}").format(table.name)
        return sql.SQL("EXPLAIN {}").format(update(table.target.scrub, source, sql.SQL("false")))


def update(
    columns: Iterable[Scrubbed], source: sql.Composable, condition: sql.Composable
) -> sql.Composed:
    """A value has no cast here, because a cast would silently cut one that is too long."""
    one = sql.SQL("{} = {}")
    changes = (one.format(sql.Identifier(each.column), each.value) for each in columns)
    return sql.SQL("UPDATE {} SET {} WHERE {}").format(
        source, sql.SQL(", ").join(changes), condition
    )
