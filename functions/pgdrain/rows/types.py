"""Which changes of a column's type leave every value as it is."""

from pgdrain.rows.shapes import Column
from pgdrain.tables.catalog import FoundColumn

_INTEGERS = ["smallint", "integer", "bigint"]
_TEXTS = ("text", "character varying")
_TIMES = ("timestamp with", "time with")  # or without a time zone


def holds_every_value(old: Column, new: FoundColumn) -> bool:
    """Two enums pass, because their labels are compared apart from this."""
    if old.attributes and list(old.attributes) != new.attributes:
        return False
    if (old.type, old.modifier) == (new.type, new.modifier):
        return True
    if old.labels:
        return bool(new.labels) or (new.type in _TEXTS and new.modifier < 0)
    if old.type.endswith("[]") != new.type.endswith("[]"):
        return False
    was, now = old.type.removesuffix("[]"), new.type.removesuffix("[]")
    if was in _INTEGERS and now in _INTEGERS:
        return _INTEGERS.index(was) <= _INTEGERS.index(now)
    if was != now and not (was in _TEXTS and now in _TEXTS):
        return False
    if now.startswith(_TIMES):
        return old.modifier % 7 <= new.modifier % 7  # No modifier, or -1, means 6 digits.
    if now == "numeric" and new.modifier >= 0 and (new.modifier - old.modifier) % 2**16:
        return False  # Its scale is another.
    has_a_length = now in (*_TEXTS, "numeric", "bit varying")
    return has_a_length and (new.modifier < 0 or 0 <= old.modifier <= new.modifier)
