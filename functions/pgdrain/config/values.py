"""Reads one value of the config into its canonical form."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import inspect

from pgdrain.config import location
from pgdrain.config.subjects import TableScrub
from pgdrain.config.units import Duration, Unit
from pgdrain.cron import zone
from pgdrain.cron.window import Window
from pgdrain.errors import BadConfig

_CANONICAL: dict[str, Callable[[str], str]] = {
    # `Scheduled.faults` checks it. A small L would look like a 1.
    "schedule": lambda text: re.sub(r"\bl\b", "L", " ".join(text.lower().split())),
    "archive": location.canonical,
    "ledger": location.canonical,
    "window": lambda text: str(Window(text)),
    "timezone": lambda name: zone(name).key,
    "column_timezone": lambda name: zone(name).key,
}
_LISTS = {
    "children": 'a list of tables, such as ["items", { table = "notes", on = "notes.id = t.id" }]. '
    "An entry in braces has `table`, `on` and perhaps `parent`, and no other key",
    "allow_shared": 'a list of tables that are in `children`, such as ["follows"]',
    "unlink": 'a list of columns with their tables, such as ["customers.last_order_id"]',
    "scrub": 'a list of columns, such as ["ip", { column = "name", value = "unknown" }]. An entry '
    "in braces has `column`, and `value` or `expression`. A date or JSON goes in quotes there",
    "ignore": 'a list of tables, such as ["invoices"]',
    "added_later": 'a list of columns with their tables, such as ["events.user_id"]',
    "databases": 'a list of names from [databases.NAME], such as ["eu"]',
    "per": 'a list of columns, such as ["page_id"]',
    "schemas": 'a pattern in quotes, such as "tenant_*", or a list of them',
}
_TABLES_TO_SCRUB = (
    'a list of tables with their columns, such as [{ table = "invoices", columns = ["address", '
    '{ column = "name", value = "erased" }] }]. An entry may also have `on` and `parent`'
)


def read_value(key: str, raw: Any, annotation: Any) -> Any:
    kind = inspect.type_info(annotation)
    if isinstance(kind, inspect.UnionType):  # `X | None`, or a key that is in _LISTS.
        kind = next(one for one in kind.types if not isinstance(one, inspect.NoneType))
    if key != "payload" and any("\0" in text for text in _texts(raw)):
        raise BadConfig("holds a NUL character, which Postgres cannot store. Remove it.")
    if isinstance(raw, str):
        if key in _CANONICAL:
            return _CANONICAL[key](raw)
        if isinstance(kind, inspect.LiteralType):
            raw = raw.strip().lower()
    try:
        return msgspec.convert(raw, annotation, dec_hook=_unit)
    except msgspec.ValidationError:
        shown = msgspec.json.encode(raw).decode()
        is_of_a_subject = annotation == tuple[TableScrub, ...]
        expected = _TABLES_TO_SCRUB if is_of_a_subject else _LISTS.get(key) or _expected(kind)
        raise BadConfig(f"{shown[:80]} will not do. Write {expected}.") from None


def _texts(raw: Any) -> Iterator[str]:
    inside = [raw]
    for item in inside:  # The list grows meanwhile.
        inside += item.values() if isinstance(item, dict) else item if type(item) is list else ()
    return (item for item in inside if type(item) is str)


def _unit(kind: type[Unit], raw: Any) -> Unit:
    if not isinstance(raw, str):
        raise TypeError
    return kind(raw)


def _expected(kind: inspect.Type) -> str:
    match kind:
        case inspect.LiteralType():
            return "one of " + ", ".join(f'"{value}"' for value in kind.values)
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            span = f" from {kind.ge:,} to {kind.le:,}" if kind.le else ""
            return f"{noun}{span}, without quotes"
        case inspect.BoolType():
            return "true or false, without quotes"
        case inspect.CustomType():
            example = "30 days" if kind.cls is Duration else "10 GB"
            return f'a number and its unit in quotes, such as "{example}"'
        case inspect.DictType():
            return 'a table, such as { name = "value" }'
        case inspect.CollectionType():
            return 'a list, such as ["a", "b"]'
        case _:
            return "some text in quotes"
