"""The columns that a policy's triggers write, as far as the source of their functions tells.

A trigger that names pgdrain, in its WHEN or in its function, is taken to make way for it.
"""

import re
from collections.abc import Iterator

from pgdrain.rows.reads import Row
from pgdrain.store import Transaction
from pgdrain.tables import updates

CURE = (
    "create that trigger with WHEN (coalesce(current_setting('pgdrain.cutoff', true), '') = ''), "
    "so that it does not run for pgdrain"
)
_NAME = r'"?(\w+)"?'
_STAMP = re.compile(rf"(?i)(?:;|\b(?:begin|then|else))\s*new\.{_NAME}\s*:?=")
_UPDATE = re.compile(rf"(?is)\bupdate\s+(?:only\s+)?(?:\S+\.)?{_NAME}[^;]*?\bset\b([^;]*)")
_OWN_ROW = re.compile(rf"(?i)\bwhere\s+(?:\w+\.)?{_NAME}\s*=\s*old\.\"?\1\b")


def on_update(tx: Transaction, table: Row, written: set[str]) -> Iterator[tuple[str, set[str]]]:
    """Each trigger that an update of these columns sets off, and what it sets in the same row."""
    for one in updates.row_triggers(tx, table.tree, updated=sorted(written)):
        stamped = _STAMP.findall(re.sub("--.*", "", one.source))
        if one.is_before and (columns := _spelt([*stamped, *one.arguments]) - written):
            yield one.name, columns


def on_delete(tx: Transaction, table: Row) -> Iterator[tuple[str, set[str]]]:
    """Each trigger that a delete sets off, and what it sets in other rows of the same table."""
    for one in updates.row_triggers(tx, table.tree, updated=None):
        for name, rest in _UPDATE.findall(one.source):
            if table.name in _spelt([name]) and not _OWN_ROW.search(rest):
                changes = re.split(r"(?i)\bwhere\b", rest)[0]
                columns = _spelt(re.findall(rf"(?:^|,)\s*{_NAME}\s*=", changes))
                yield one.name, columns
                yield from on_update(tx, table, columns)


def _spelt(names: list[str]) -> set[str]:
    return {*names, *map(str.lower, names)}
