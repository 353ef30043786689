"""SQL for the rows that holds reach: those with an exempt value, and all that refer to them.

There are two ways to tell, and both are exact. If the holds reach few rows, a statement lists them
once, from the top down. Otherwise it climbs up from each row that it looks at.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pgdrain.rows.family import Family, Link, joins, search
from pgdrain.rows.holds.exemptions import InForce
from pgdrain.store import literal, quoted

# Values of these types are equal only if their texts are, so a Bloom filter and an index can find
# them. Postgres keeps these hash functions stable, because hash partitioning relies on them.
_HASHES = {
    **dict.fromkeys(("smallint", "integer", "bigint"), "hashint8extended({}::bigint, {})"),
    **dict.fromkeys(("text", "character varying"), 'hashtextextended({}::text COLLATE "C", {})'),
    "uuid": "uuid_hash_extended({}::uuid, {})",
}
# The filter has one bitmap for each seed. Every batch reads it, so it must be small. With these
# figures, at most one row in 90 that is not exempt needs a look in the index.
_SEEDS = range(3)
_BITS_FOR_EACH_VALUE = 4
_LEAST_BYTES = 256
HELD = "pgdrain_held"


def has_value(one: InForce, table: int, name: str) -> str:
    """True, and never NULL, for a row of `table` that has an exempt value. `name` is its alias."""
    test = _by_filter(one, name) or _by_search(one, name)
    if table in one.covers:
        return test
    return f"({name}.tableoid IN ({', '.join(map(str, one.covers))}) AND {test})"


def finds(one: InForce, table: int, name: str) -> str:
    """The same rows, in a form that an index on the column can serve."""
    is_exact = table in one.covers and not one.other_columns
    # An array makes Postgres use the index, where it might read the whole table for each batch.
    among = _is_among(one, name, as_array=one.is_indexed and one.type in _HASHES)
    return among + ("" if is_exact else f" AND {has_value(one, table, name)}")


def _values(one: InForce) -> str:
    return f"FROM pgdrain.exempt_values pgdrain_exempt WHERE pgdrain_exempt.column_id = {one.id}"


def _is_among(one: InForce, name: str, as_array: bool = False) -> str:
    # Against the default collation, the column's own decides.
    typed = f"""SELECT (pgdrain_exempt.value COLLATE "default")::{one.type} {_values(one)}"""
    typed = f"ARRAY({typed})" if as_array else typed
    return f"{name}.{quoted(one.column)}::{one.type} {one.equals} ANY ({typed})"


def _rest_of_the_key(one: InForce, name: str) -> str:
    return "".join(
        f" AND {name}.{quoted(column)}"
        f" = (pgdrain_exempt.other_values ->> {literal(column)})::{kind}"
        for column, kind in one.other_columns.items()
    )


def _by_search(one: InForce, name: str) -> str:
    test = f"({_is_among(one, name)}) IS TRUE"
    if not one.other_columns:
        return test
    value = f'(pgdrain_exempt.value COLLATE "default")::{one.type}'
    same = f"{name}.{quoted(one.column)}::{one.type} {one.equals} {value}"
    own = f"(SELECT * {_values(one)} OFFSET 0) pgdrain_exempt"
    return f"({test} AND EXISTS (SELECT FROM {own} WHERE {same}{_rest_of_the_key(one, name)}))"


def _by_filter(one: InForce, name: str) -> str | None:
    column = f"{name}.{quoted(one.column)}"
    hashes = hashes_of(one.type, column)
    if one.has_loose_collation or one.other_columns or not (hashes and one.filter_bytes):
        return None
    # If `exempt add` has just changed the filter's size, this finds none, and the index decides.
    size = one.filter_bytes // len(_SEEDS)
    own = f"FROM pgdrain.exempt_columns WHERE id = {one.id} AND length(filter) = {one.filter_bytes}"
    misses = "".join(
        f" WHEN get_bit((SELECT substr(filter, {n * size + 1}, {size}) {own}),"
        f" {hashed} & {8 * size - 1}) = 0 THEN false"
        for n, hashed in enumerate(hashes)
    )
    return (
        f"CASE WHEN {column} IS NULL THEN false{misses} ELSE EXISTS (SELECT {_values(one)}"
        f' AND pgdrain_exempt.value = {column}::text COLLATE "C" OFFSET 0) END'
    )


def hashes_of(type_name: str, value: str) -> list[str]:
    """Empty for a type that has no filter."""
    template = _HASHES.get(type_name)
    return [f"pg_catalog.{template.format(value, seed)}" for seed in _SEEDS] if template else []


def bitmap(hashes: list[int]) -> bytes:
    """Its length is a power of two, and its bits are numbered as get_bit() numbers them."""
    bits = bytearray(max(1 << (len(hashes) * _BITS_FOR_EACH_VALUE // 8).bit_length(), _LEAST_BYTES))
    for hashed in hashes:
        byte, bit = divmod(hashed % (8 * len(bits)), 8)
        bits[byte] |= 1 << bit
    return bytes(bits)


@dataclass(frozen=True)
class Reach:
    ways: Family  # as `ways.from_holds` gives them
    held: dict[int, tuple[InForce, ...]]  # by table
    seconds_to_list: float = field(default=0, compare=False)  # 0 if there are too many

    def tests(self, table: int, name: str, but: Link | None = None) -> list[str]:
        """A row of the table is held if it passes any of these, and none is ever NULL.

        `name` is its alias. `but` is a link whose parent the caller tests anyway.
        """
        found = [has_value(one, table, name) for one in self.held.get(table, ())]
        for link in self.into(table, but):
            is_listed = self.seconds_to_list and not link.may_fail
            # IS TRUE keeps Postgres from making it a join, which it would plan from poor estimates.
            test = self._from_the_top(link, name) if is_listed else self._climb(link, name, 1)
            found.append(f"({test}) IS TRUE")
        return found

    def into(self, table: int, but: Link | None = None) -> list[Link]:
        return [
            link
            for link in self.ways.links
            if link.child == table and not (but and but.has_one_parent and link.way == but.way)
        ]

    def sources(self, tables: Iterable[int]) -> list[int]:
        """These tables, and those from which a hold comes down to them."""
        tables = list(tables)
        return list(dict.fromkeys([*tables, *(one.parent for one in self.ways.leading_to(tables))]))

    def closure(self, tables: Iterable[int]) -> str:
        """A WITH clause that lists the held rows of these tables and their sources, as HELD."""
        first = []
        for table in self.sources(tables := list(tables)):
            name, source = joins.alias(self.ways, table), joins.source(self.ways, table)
            first += [
                f"SELECT {table}::oid, {name}.tableoid, {name}.ctid FROM {source}"
                f" WHERE {finds(one, table, name)}"
                for one in self.held.get(table, ())
            ]
        found = search.Closure(self.ways, self.ways.leading_to(tables), HELD)
        return "WITH RECURSIVE " + found.from_rows("\n    UNION ALL ".join(first))

    def _from_the_top(self, link: Link, name: str) -> str:
        rows = search.Closure(self.ways, [], HELD).rows(link.parent, [link])
        parents = f"({self.closure([link.parent])} SELECT * FROM {rows} pgdrain_rows)"
        return joins.refers_to(self.ways, link, parents, one_by_one=True, name=name)

    def _climb(self, link: Link, name: str, depth: int) -> str:
        parent, child = joins.aliases(link, f"pgdrain_up{depth}", name)
        above = self.ways.leading_to([link.parent])
        if search.has_few_paths(above):
            tests = [has_value(one, link.parent, parent) for one in self.held.get(link.parent, ())]
            tests += [self._climb(one, parent, depth + 1) for one in self.into(link.parent)]
        else:
            tests = [self._climb_anywhere(link.parent, parent, above)]
        where = f"{joins.match(link, parent, child)} AND ({' OR '.join(tests)})"
        # OFFSET 0 makes Postgres search the key's index, instead of reading the whole table.
        fence = " OFFSET 0" if link.key or link.may_fail else ""
        found = f"SELECT FROM {joins.table(self.ways, link.parent)} {parent} WHERE {where}"
        return joins.renamed(name, child, f"EXISTS ({found}{fence})")

    def _climb_anywhere(self, table: int, name: str, links: list[Link]) -> str:
        """Whether this row or any above it has an exempt value, even if the ways form cycles."""
        row, found = "pgdrain_row", "pgdrain_above"
        tests = [
            f"({found}.member = {oid}::oid AND EXISTS (SELECT FROM {joins.table(self.ways, oid)}"
            f" {row} WHERE {row}.ctid = {found}.tid AND {row}.tableoid = {found}.relid"
            f" AND {has_value(one, oid, row)} OFFSET 0))"
            for oid in self.sources([table])
            for one in self.held.get(oid, ())
        ]
        return (
            f"EXISTS (WITH RECURSIVE {found} (member, relid, tid) AS"
            f" (SELECT {table}::oid, {name}.tableoid, {name}.ctid UNION SELECT pgdrain_next.*"
            f" FROM {found}, {search.next_to(self.ways, found, up=links)} pgdrain_next)"
            f" SELECT FROM {found} WHERE {' OR '.join(tests)})"
        )
