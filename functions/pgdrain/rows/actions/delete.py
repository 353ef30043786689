"""Deletes the rows. Every DELETE on a policy's table is built here."""

from pgdrain.rows.actions.base import Action
from pgdrain.rows.table import Table


class Delete(Action):
    privileges = ("SELECT", "DELETE")

    def statement(self, table: Table, condition: str) -> str:
        return "DELETE FROM {} WHERE {}".format(*table.expired_rows(condition))
