"""The condition that spares exempt rows, and every row whose delete would take one."""

from pgdrain.control.exemptions import InForce
from pgdrain.tables.family import joins, search
from pgdrain.tables.family.graph import ROOT, Effect, Family, Link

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


def condition(family: Family) -> str | None:
    """True for a row of the policy's table that must stay. None if no exemption bears on it."""
    tests = {
        member: [_covers(member, one, joins.alias(family, member)) for one in found]
        for member, found in family.exemptions.items()
        if member == ROOT or member in family.going
    }
    for link, one in _erased(family):
        test = _covers(link.child, one, "pgdrain_child")
        tests.setdefault(link.parent, []).append(
            joins.has_child(family, link, test, "pgdrain_child")
        )
    return search.any_relative(family, tests) if tests else None


def bearing(family: Family) -> list[InForce]:
    """The exemptions that `condition` obeys."""
    direct = (one for m in [ROOT, *family.going] for one in family.exemptions.get(m, ()))
    return [*direct, *(one for _, one in _erased(family))]


def links_read(family: Family) -> list[Link]:
    """The links whose children `condition` reads."""
    erased = [link for link, _ in _erased(family)]
    goals = [*(m for m in family.exemptions if m in family.going), *(e.parent for e in erased)]
    return [*family.leading_to(goals), *erased]


def is_exempt(one: InForce, name: str) -> str:
    """True, and never NULL, for a row whose column has an exempt value. `name` is its alias."""
    column = f"{name}.{joins.quoted(one.column)}"
    values = f"FROM pgdrain.exempt_values pgdrain_exempt WHERE pgdrain_exempt.column_id = {one.id}"
    hashes = hashes_of(one.type, column)
    if one.has_loose_collation or not (hashes and one.filter_bytes):
        # Against the default collation, the column's own decides.
        typed = f"""SELECT (pgdrain_exempt.value COLLATE "default")::{one.type} {values}"""
        return f"({column}::{one.type} {one.equals} ANY ({typed})) IS TRUE"
    # If `exempt add` has just changed the filter's size, this finds none, and the index decides.
    size = one.filter_bytes // len(_SEEDS)
    own = f"FROM pgdrain.exempt_columns WHERE id = {one.id} AND length(filter) = {one.filter_bytes}"
    misses = "".join(
        f" WHEN get_bit((SELECT substr(filter, {n * size + 1}, {size}) {own}),"
        f" {hashed} & {8 * size - 1}) = 0 THEN false"
        for n, hashed in enumerate(hashes)
    )
    return (
        f"CASE WHEN {column} IS NULL THEN false{misses} ELSE EXISTS (SELECT {values}"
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


def _covers(member: int, one: InForce, name: str) -> str:
    if member == ROOT or member in one.covers:
        return is_exempt(one, name)
    partitions = ", ".join(map(str, one.covers))
    return f"({name}.tableoid IN ({partitions}) AND {is_exempt(one, name)})"


def _erased(family: Family) -> list[tuple[Link, InForce]]:
    """Where a delete would overwrite the very value that makes a row exempt."""
    return [
        (link, one)
        for link in family.with_effect(Effect.UNLINKED, Effect.REWRITTEN)
        for one in family.exemptions.get(link.child, ())
        if one.column in link.overwritten
    ]
