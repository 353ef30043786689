"""The name by which a fleet knows a database. The database remembers it, and so can be checked."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import psycopg

from pgdrain.errors import WrongDatabase
from pgdrain.store.queries import query
from pgdrain.store.transaction import Transaction


class Name(NamedTuple):
    """What a connection expects."""

    own: str | None = None  # None outside a fleet
    may_be: Collection[str | None] = ()  # With any of these, it may also have no name yet.

    def require(self, stored: str | None) -> None:
        if stored == self.own or stored in self.may_be or (stored is None and self.may_be):
            return
        if stored is None:
            raise WrongDatabase(
                f"The database at the address of {self.own} has not joined the fleet. Check the "
                "address, and run `pgdrain apply`."
            )
        if self.own is None:
            raise WrongDatabase(
                f"This is the database {stored} of a fleet, and this file has no "
                f"[databases.{stored}]. Use the fleet's file. If it is to leave the fleet, or is a "
                f"copy, run `pgdrain apply --was {stored}`."
            )
        raise WrongDatabase(
            f"The address of {self.own} leads to the database {stored}. Correct the address. If "
            f"{stored} has really been renamed or cloned, run "
            f"`pgdrain apply --database {self.own} --was {stored}`."
        )


def stored(tx: Transaction) -> str | None:
    """It works with any version of the control schema, and without one."""
    with suppress(psycopg.errors.UndefinedTable), tx.savepoint():
        return read(tx)
    return None


def take(tx: Transaction, name: Name) -> str | None:
    """For `apply`, which has locked out any other. Returns the name that it had."""
    name.require(before := read(tx))
    write(tx, name.own)
    return before


@query
def read(tx: Transaction) -> str | None: ...
@query
def write(tx: Transaction, name: str | None) -> None: ...
@query
def identity(tx: Transaction) -> tuple[str, bool]:
    """A text that is the same by every route to this database, and whether it is read-only."""
