"""The subjects of the config, as they were last applied."""

from contextlib import suppress
from typing import NamedTuple

from pgdrain.config import Subject
from pgdrain.config.stored import Unreadable, read_stored
from pgdrain.store import Json, Transaction, query


class Applied(NamedTuple):
    name: str
    spec: Json
    search_path: str

    def read(self) -> Subject:
        return read_stored(Subject, self.spec, "stored subject")


def readable(tx: Transaction) -> dict[str, tuple[Subject, str]]:
    """Each with its search path. One that is damaged is left out."""
    found = {}
    for one in listing(tx) if are_stored(tx) else ():
        with suppress(Unreadable):
            found[one.name] = one.read(), one.search_path
    return found


@query
def are_stored(tx: Transaction) -> bool:
    """`apply` checks the config before it migrates the control schema."""


@query
def listing(tx: Transaction) -> list[Applied]: ...
@query
def put(tx: Transaction, name: str, spec: Json, search_path: str) -> None: ...
@query
def remove(tx: Transaction, name: str) -> None: ...
