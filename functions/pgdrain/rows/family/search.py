"""SQL that searches a family to any depth, cycles included."""

from collections.abc import Sequence
from dataclasses import dataclass

from pgdrain.rows.family import ROOT, Family, Link, joins, parents_first

_MOST_PATHS = 50  # With more, nested subqueries would be too long.


@dataclass(frozen=True)
class Closure:
    """A recursive query for every row that the links lead to, each once, the nearest first.

    Its columns are the row's member, tableoid and ctid.
    """

    family: Family
    links: list[Link]
    name: str = "pgdrain_found"

    def from_roots(self, roots: str) -> str:
        """For a WITH RECURSIVE. `roots` is a FROM item with the columns that the links need."""
        first = [self._children(link, roots) for link in self.links if link.parent == ROOT]
        return self.from_rows("\n    UNION ALL ".join(first))

    def from_rows(self, first: str) -> str:
        # A recursive query may name itself only once, so an inner WITH does that for all links.
        last = Closure(self.family, self.links, "pgdrain_last")
        steps = [
            f"{self._children(link, last.rows(link.parent, [link]))}"
            f" AND EXISTS (SELECT FROM {last.name} WHERE member = {link.parent}::oid)"
            for link in self.links
            if link.parent != ROOT
        ]
        further = "\n    UNION ALL ".join(steps) or f"TABLE {last.name}"
        return (
            f"{self.name} (member, relid, tid) AS (\n    {first}\n"
            f"  UNION (WITH {last.name} AS (TABLE {self.name})\n    {further}))"
        )

    def has(self, member: int) -> str:
        """True for the rows of a member that were found."""
        name = joins.alias(self.family, member)
        found = f"FROM {self.name} WHERE member = {member}::oid"
        here = f"{name}.ctid = ANY (ARRAY(SELECT tid {found}))"
        if not self.family.members[member].is_partitioned:
            return here
        # IS TRUE makes Postgres hash the list, where a join might loop over it for each row.
        return f"{here} AND (({name}.tableoid, {name}.ctid) IN (SELECT relid, tid {found})) IS TRUE"

    def rows(self, member: int, links: list[Link], *, place: bool = False) -> str:
        """A FROM item with the found rows of a member, for these links."""
        wanted = joins.columns(self.family, member, links, place=place)
        return (
            f"(SELECT {wanted} FROM {joins.source(self.family, member)} WHERE {self.has(member)})"
        )

    def _children(self, link: Link, parents: str) -> str:
        family, name = self.family, joins.alias(self.family, link.child)
        return (
            f"SELECT {link.child}::oid, {name}.tableoid, {name}.ctid"
            f" FROM {joins.source(family, link.child)}"
            f" WHERE {joins.refers_to(family, link, parents)}"
        )


def any_relative(family: Family, tests: dict[int, list[str]]) -> str:
    """True for a row of the policy's table if it, or a row that goes with it, passes a test.

    `tests` has conditions for some members, by their aliases. None of them may be NULL.
    """
    links = family.leading_to(tests)
    if has_few_paths(links):
        return _nested(family, links, tests, ROOT)
    found = Closure(family, links)
    passed = [
        f"EXISTS (SELECT FROM {joins.source(family, member)}"
        f" WHERE {found.has(member)} AND ({' OR '.join(own)}))"
        for member, own in tests.items()
        if member != ROOT
    ]
    closure = found.from_roots(f"(SELECT {joins.columns(family, ROOT, links)})")
    below = f"(WITH RECURSIVE {closure} SELECT {' OR '.join(passed)})"
    return " OR ".join([*tests.get(ROOT, []), below])


def is_referred_to(family: Family, link: Link) -> str:
    """True for a row of the policy's table if another row refers to its family by this link."""
    root, child = joins.alias(family, ROOT), "pgdrain_child"
    is_another = f"({child}.tableoid, {child}.ctid) <> ({root}.tableoid, {root}.ctid)"
    test = joins.has_child(family, link, is_another if link.is_from_own else None, child)
    return any_relative(family, {link.parent: [test]})


def can_be_searched(family: Family, link: Link) -> bool:
    """Whether this role can read every table that `is_referred_to` names."""
    members = [family.members[one.child] for one in [*family.leading_to([link.parent]), link]]
    return all(
        m.may_use_schema and "SELECT" in m.privileges and not m.row_security for m in members
    )


def _nested(family: Family, links: list[Link], tests: dict[int, list[str]], member: int) -> str:
    below = [
        joins.has_child(family, link, _nested(family, links, tests, link.child))
        for link in links
        if link.parent == member
    ]
    return " OR ".join([*tests.get(member, []), *below])


def has_few_paths(links: list[Link]) -> bool:
    order = parents_first(links)
    paths: dict[int, int] = {}
    for member in order or []:
        paths[member] = sum(paths[link.parent] for link in links if link.child == member) or 1
    return order is not None and sum(paths.values()) <= _MOST_PATHS


def next_to(family: Family, row: str, up: Sequence[Link], down: Sequence[Link] = ()) -> str:
    """A LATERAL subquery for the parents and children of a row of a `Closure`, by these links."""
    steps = []
    for link, is_up in [*((one, True) for one in up), *((one, False) for one in down)]:
        parent, child = joins.aliases(link, "pgdrain_parent", "pgdrain_child")
        ends = [(link.child, child), (link.parent, parent)]
        (member, known), (other, found) = ends if is_up else reversed(ends)
        steps.append(
            f"SELECT {other}::oid, {found}.tableoid, {found}.ctid"
            f" FROM {joins.table(family, link.child)} {child},"
            f" {parent_table(family, link)} {parent}"
            f" WHERE {row}.member = {member}::oid AND {known}.ctid = {row}.tid"
            f" AND {known}.tableoid = {row}.relid AND {joins.match(link, parent, child)}"
        )
    return f"LATERAL ({' UNION ALL '.join(steps)})"


def parent_table(family: Family, link: Link) -> str:
    """A key to ROOT may also refer to partitions that the policy does not cover."""
    return joins.table(family, link.key.referenced if link.key else link.parent)
