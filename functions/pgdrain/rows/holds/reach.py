"""SQL for the rows that holds reach: those with an exempt value, and all that refer to them.

There are two ways to tell, and both are exact. If the holds reach few rows, a statement lists them
once, from the top down. Otherwise it climbs up from each row that it looks at.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pgdrain.rows.family import joins, search
from pgdrain.rows.family.graph import Family, Link
from pgdrain.rows.holds import values
from pgdrain.rows.holds.exemptions import InForce

HELD = "pgdrain_held"


@dataclass(frozen=True)
class Reach:
    ways: Family  # as `ways.from_holds` gives them
    held: dict[int, tuple[InForce, ...]]  # by table
    seconds_to_list: float = field(default=0, compare=False)  # 0 if there are too many

    def tests(self, table: int, name: str, but: Link | None = None) -> list[str]:
        """A row of the table is held if it passes any of these, and none is ever NULL.

        `name` is its alias. `but` is a link whose parent the caller tests anyway.
        """
        found = [values.has_value(one, table, name) for one in self.held.get(table, ())]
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
                f" WHERE {values.finds(one, table, name)}"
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
            tests = [
                values.has_value(one, link.parent, parent) for one in self.held.get(link.parent, ())
            ]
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
            f" AND {values.has_value(one, oid, row)} OFFSET 0))"
            for oid in self.sources([table])
            for one in self.held.get(oid, ())
        ]
        return (
            f"EXISTS (WITH RECURSIVE {found} (member, relid, tid) AS"
            f" (SELECT {table}::oid, {name}.tableoid, {name}.ctid UNION SELECT pgdrain_next.*"
            f" FROM {found}, {search.next_to(self.ways, found, up=links)} pgdrain_next)"
            f" SELECT FROM {found} WHERE {' OR '.join(tests)})"
        )
