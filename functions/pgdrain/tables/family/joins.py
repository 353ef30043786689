"""SQL that goes along a family's links. Everything here is text in which names are quoted."""

from collections.abc import Iterable

from psycopg import sql

from pgdrain.tables.family.graph import ROOT, Family, Link
from pgdrain.tables.target import enclosed

_PARENT = "pgdrain_parent"


def quoted(*names: str) -> str:
    return sql.Identifier(*names).as_string()


def alias(family: Family, member: int) -> str:
    return quoted(family.alias(member))


def table(family: Family, member: int) -> str:
    """A foreign key does not reach inheritance children, so neither does this."""
    found = family.members[member]
    return ("" if found.is_partitioned else "ONLY ") + quoted(found.schema, found.name)


def source(family: Family, member: int) -> str:
    is_renamed = family.alias(member) != family.members[member].name
    return table(family, member) + (f" AS {alias(family, member)}" if is_renamed else "")


def columns(family: Family, member: int, links: Iterable[Link], *, place: bool = False) -> str:
    """What these links need of a parent's row. With `place`, also where the row is."""
    name, own = alias(family, member), [link for link in links if link.parent == member]
    place = place or any(_only_referenced(link) for link in own)
    wanted = [f"{name}.tableoid", f"{name}.ctid"] if place else []
    if any(link.on for link in own):
        wanted.append(f"{name}.*")
    else:
        wanted += [f"{name}.{quoted(pair.parent)}" for link in own for pair in link.pairs]
    return ", ".join(dict.fromkeys(wanted)) or "1"


def refers_to(family: Family, link: Link, parents: str, *, one_by_one: bool = False) -> str:
    """True for a row of the link's child that refers to a row of `parents`, a FROM item.

    `one_by_one` is for a test of rows that were found in another way.
    """
    child, (pair, *more) = alias(family, link.child), link.pairs or (None,)
    if link.key and link.key.indexed and pair and not (more or pair.is_array or one_by_one):
        # An array makes Postgres use the index, however many parents it expects.
        values = f"SELECT {_PARENT}.{quoted(pair.parent)}{pair.parent_as} FROM {parents} {_PARENT}"
        values += "".join(f" WHERE {one}" for one in _among(_PARENT, _only_referenced(link)))
        same = f"{child}.{quoted(pair.child)}{pair.child_as} {pair.operator} ANY (ARRAY({values}))"
        return " AND ".join([same, *_among(child, link.key.only_referencing)])
    parent = alias(family, link.parent) if link.on else _PARENT
    return f"EXISTS (SELECT FROM {parents} {parent} WHERE {_match(link, parent, child)})"


def has_child(family: Family, link: Link, test: str | None = None, name: str = "") -> str:
    """True for a row of the link's parent that has a child, or one that passes the test.

    `name` is the child's alias in `test`, where its usual one is taken.
    """
    child = name or alias(family, link.child)
    where = _match(link, alias(family, link.parent), child) + (f" AND ({test})" if test else "")
    # OFFSET 0 makes Postgres search the index, instead of reading the whole table for each batch.
    fence = " OFFSET 0" if link.key and link.key.indexed else ""
    return f"EXISTS (SELECT FROM {table(family, link.child)} {child} WHERE {where}{fence})"


def _match(link: Link, parent: str, child: str) -> str:
    if link.key is None:
        return enclosed(link.on or "false")
    same = [
        f"{child}.{quoted(pair.child)}{pair.child_as} {pair.operator} "
        f"{parent}.{quoted(pair.parent)}{pair.parent_as}"
        for pair in link.pairs
    ]
    only = [*_among(parent, _only_referenced(link)), *_among(child, link.key.only_referencing)]
    return " AND ".join([*same, *only])


def _only_referenced(link: Link) -> list[int] | None:
    """For ROOT, `Family.of_table` has already left out the keys to other partitions."""
    return link.key.only_referenced if link.key and link.parent != ROOT else None


def _among(name: str, oids: list[int] | None) -> list[str]:
    return [f"{name}.tableoid IN ({', '.join(map(str, oids))})"] if oids else []
