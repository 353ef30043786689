"""SQL that goes along a family's links. Everything here is text in which names are quoted."""

from collections.abc import Iterable, Sequence

from pgdrain.rows.family import ROOT, Family, Link
from pgdrain.rows.family.catalog import Member
from pgdrain.store import enclosed, quoted

_PARENT = "pgdrain_parent"


def alias(family: Family, member: int) -> str:
    return quoted(family.alias(member))


def name_of(member: Member) -> str:
    """A foreign key does not reach inheritance children, so neither does this."""
    return ("" if member.is_partitioned else "ONLY ") + quoted(member.schema, member.name)


def table(family: Family, member: int) -> str:
    """ROOT stands for the policy's table with all that inherit from it."""
    found = family.members[member]
    return quoted(found.schema, found.name) if member == ROOT else name_of(found)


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


def refers_to(
    family: Family, link: Link, parents: str, *, one_by_one: bool = False, name: str = ""
) -> str:
    """True for a row of the link's child that refers to a row of `parents`, a FROM item.

    `one_by_one` is for a test of rows that were found in another way. `name` is the child's alias,
    if not its usual one.
    """
    child, (pair, *more) = name or alias(family, link.child), link.pairs or (None,)
    if link.key and link.key.indexed and pair and not (more or pair.is_array or one_by_one):
        # An array makes Postgres use the index, however many parents it expects.
        values = f"SELECT {_PARENT}.{quoted(pair.parent)}{pair.parent_as} FROM {parents} {_PARENT}"
        values += "".join(f" WHERE {one}" for one in _among(_PARENT, _only_referenced(link)))
        same = f"{child}.{quoted(pair.child)}{pair.child_as} {pair.operator} ANY (ARRAY({values}))"
        return " AND ".join([same, *_among(child, link.only_in)])
    parent, own = aliases(link, _PARENT, child)
    test = f"EXISTS (SELECT FROM {parents} {parent} WHERE {match(link, parent, own)})"
    if own == child or one_by_one:
        return renamed(child, own, test)
    found = f"FROM {table(family, link.child)} {own} WHERE {test}"
    if family.members[link.child].is_partitioned:
        return f"({child}.tableoid, {child}.ctid) IN (SELECT tableoid, ctid {found})"
    return f"{child}.ctid = ANY (ARRAY(SELECT ctid {found}))"


def has_child(family: Family, link: Link, test: str | None = None, name: str = "") -> str:
    """True for a row of the link's parent that has a child, or one that passes the test.

    `name` is the child's alias in `test`, where its usual one is taken.
    """
    above, below = alias(family, link.parent), name or alias(family, link.child)
    parent, child = aliases(link, above, below)
    where = match(link, parent, child) + (f" AND ({renamed(child, below, test)})" if test else "")
    # OFFSET 0 makes Postgres search the index, instead of reading the whole table for each batch.
    fence = " OFFSET 0" if link.key and link.key.indexed else ""
    found = f"EXISTS (SELECT FROM {table(family, link.child)} {child} WHERE {where}{fence})"
    return renamed(above, parent, found)


def aliases(link: Link, parent: str, child: str) -> tuple[str, str]:
    """The aliases for `match`. A key can take those that are offered, and `on` has its own."""
    return (parent, child) if link.key else (quoted(link.names[0]), quoted(link.names[1]))


def renamed(name: str, new: str, test: str) -> str:
    """Makes a test that calls the row `new` fit a query that calls it `name`."""
    row = f"(SELECT {name}.tableoid, {name}.ctid, {name}.*)"
    return test if name == new else f"EXISTS (SELECT FROM {row} {new} WHERE {test})"


def match(link: Link, parent: str, child: str) -> str:
    if link.key is None:
        return enclosed(link.on or "false")
    same = [
        f"{child}.{quoted(pair.child)}{pair.child_as} {pair.operator} "
        f"{parent}.{quoted(pair.parent)}{pair.parent_as}"
        for pair in link.pairs
    ]
    only = [*_among(parent, _only_referenced(link)), *_among(child, link.only_in)]
    return " AND ".join([*same, *only])


def _only_referenced(link: Link) -> list[int] | None:
    """For ROOT, `Family.of_table` has already left out the keys to other partitions."""
    return link.key.only_referenced if link.key and link.parent != ROOT else None


def _among(name: str, oids: Sequence[int] | None) -> list[str]:
    return [f"{name}.tableoid IN ({', '.join(map(str, oids))})"] if oids else []
