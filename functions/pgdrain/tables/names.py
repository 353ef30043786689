"""Finds the table and column that a policy names, as written and as SQL folds them."""

import itertools
import re
import string
import zlib

from pgdrain.errors import Code, Refused, closest, nearest
from pgdrain.store import Transaction
from pgdrain.tables import catalog

_PART = r'\s*("(?:[^"]|"")+"|[^".]+?)\s*'
_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_NOT_TABLES = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}


def find_table(
    tx: Transaction,
    written: str,
    key: str = "table",
    schema: str | None = None,
    may_be_foreign: bool = False,
) -> catalog.FoundTable:
    """`key` is the config's key or the command's argument, for messages.

    With `schema`, it looks there alone, and the text is only the table's own name.
    """
    meant = [(schema, name) for name in spellings(written)] if schema else table_spellings(written)
    rows = [catalog.find_table(tx, *names) for names in meant]
    found = {row.label: row for row in rows if row}
    if len(found) > 1:
        raise Refused(
            f"{key}: {written} could mean {' or '.join(sorted(found))}. "
            """Put each part in double quotes, as in table = '"public"."Events"'.""",
            code=Code.BAD_TABLE,
        )
    if not found:
        known = dict(catalog.table_names(tx))
        close = closest(written.rpartition(".")[2].strip('" '), known)
        hint = f" Did you mean {known[close]}?" if close else ""
        raise Refused(
            f"{key}: there is no table {written}. Check the name, and give its schema if that is "
            f"not on the role's search_path.{hint}",
            code=Code.BAD_TABLE,
        )
    (table,) = found.values()
    if table.kind not in ("rpf" if may_be_foreign else "rp"):
        kind = _NOT_TABLES.get(table.kind, "not a table")
        raise Refused(
            f"{key}: {table.label} is {kind}. Name the table that holds the rows.",
            code=Code.BAD_TABLE,
        )
    if table.schema in ("pgdrain", "pg_catalog", "information_schema"):
        raise Refused(
            f"{key}: {table.label} is not an application's table. Name one of yours.",
            code=Code.BAD_TABLE,
        )
    return table


def find_column(
    tx: Transaction, table: catalog.FoundTable, written: str, key: str = "column"
) -> catalog.FoundColumn:
    columns = {row.name: row for row in catalog.columns(tx, table.oid)}
    found = sorted(spellings(written) & columns.keys())
    if len(found) > 1:
        raise Refused(
            f'{key}: {written} could mean "{found[0]}" or "{found[1]}". '
            f"""Put it in double quotes, as in column = '"{found[0]}"'.""",
            code=Code.BAD_COLUMN,
        )
    if not found:
        cure = nearest(written, columns) or f" It has {', '.join(list(columns)[:20])}."
        if key == "column" and re.search(r"[(+>]|::", written):
            cure = " To compute a row's time, write `expression` in place of `column`."
        raise Refused(f"{key}: {table.label} has no column {written}.{cure}", code=Code.BAD_COLUMN)
    return columns[found[0]]


def table_and_column(written: str) -> tuple[str, str] | None:
    found = re.fullmatch(rf"(.+)\.{_PART}", written)
    return (found[1], found[2]) if found else None


def table_spellings(written: str) -> set[tuple[str | None, str]]:
    """Each schema and name that the text may mean. A schema of None means the search path."""
    pairs: set[tuple[str | None, str]] = {(None, name) for name in spellings(written)}
    if dotted := re.fullmatch(rf"{_PART}\.{_PART}", written):
        pairs.update(itertools.product(spellings(dotted[1]), spellings(dotted[2])))
    return pairs


def spellings(part: str) -> set[str]:
    part = part.strip()
    if re.fullmatch(r'"(?:[^"]|"")+"', part):
        return {part[1:-1].replace('""', '"')}
    return {part, part.translate(_FOLD)}


def short_name(name: str) -> str:
    """Postgres would cut a long name, so that two could become one. This keeps them apart."""
    if len(whole := name.encode()) < 64:
        return name
    return f"{whole[:54].decode(errors='ignore')}_{zlib.crc32(whole):08x}"
