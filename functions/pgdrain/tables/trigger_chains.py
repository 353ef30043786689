"""Which triggers a change sets off, directly or through each other, and where each one writes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pgdrain.store import Transaction, query
from pgdrain.tables import trigger_sources as sources
from pgdrain.tables.trigger_sources import Change, Trigger

# Extensions write such functions as hstore() in C, and they change no table. A trigger in C may.
_PLAIN = ("sql", "plpgsql", "internal", "c")


class Table(NamedTuple):
    lineage: list[int]  # itself, and then the tables that it is a partition or an heir of
    label: str  # of the last of those


class Fired(NamedTuple):
    """A trigger, together with the functions that it calls."""

    trigger: Trigger
    by: Change
    source: str
    writes: list[Change]
    reads: set[int]
    is_opaque: bool  # It may also write where its source does not say.


def follow(tx: Transaction, changes: Iterable[Change]) -> Iterator[Fired]:
    known = list(dict.fromkeys(changes))
    for change in known:  # The list grows meanwhile, but holds each change only once.
        for trigger in sources.set_off(tx, change):
            yield (fired := _read(tx, trigger, change))
            known += [one for one in fired.writes if one not in known]


def _read(tx: Transaction, trigger: Trigger, by: Change) -> Fired:
    functions, statements = [trigger.function], list[str]()
    writes, reads, is_opaque = dict[Change, None](), set[int](), trigger.function.language == "c"
    for function in functions:  # This one grows too.
        for statement in function.statements:
            for write in sources.writes(statement):
                if oid := sources.find(tx, write.table, function):
                    writes[Change(oid, write.verb, write.columns)] = None
                is_opaque |= not oid and write.verb == "INSERT"
            found = (sources.find(tx, name, function) for name in sources.reads(statement))
            reads.update(filter(None, found))
        statements += function.statements
        is_opaque |= function.builds_its_sql or function.language not in _PLAIN
        functions += [one for one in sources.called(tx, function) if one not in functions]
    is_opaque |= bool(writes) and any_is_a_view(tx, [one.oid for one in writes])
    return Fired(trigger, by, ";".join(statements), list(writes), reads, is_opaque)


@query
def any_is_a_view(tx: Transaction, oids: list[int]) -> bool: ...
@query
def table_of(tx: Transaction, oid: int) -> Table | None:
    """None for a view."""
