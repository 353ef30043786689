"""SQL for the rows that themselves have an exempt value."""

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
