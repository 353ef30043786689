"""Some batches of one segment in temporary tables, and the ways in which their rows are linked.

Each row is known by one number, its *node*, which is made of its file's place and its line.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pgdrain.archive.stage import LINE, Stage
from pgdrain.rows.family import Effect, Pair, catalog, loading
from pgdrain.store import Transaction, enclosed, listed, quoted
from pgdrain.tables.catalog import find_table
from pgdrain.tasks.restore import graphs
from pgdrain.tasks.restore.destination import Destination
from pgdrain.tasks.restore.plan import Join

_LINES = 2**40  # No file has more.


@dataclass(frozen=True, eq=False)
class Part:
    """One file's rows."""

    place: int
    stage: Stage
    there: Destination

    @property
    def base(self) -> int:
        """A line plus this is its node."""
        return self.place * _LINES

    @property
    def nodes(self) -> range:
        lines = self.stage.rows.lines
        return range(self.base + lines.start, self.base + lines.stop)

    def node(self, alias: str = "staged") -> str:
        return f"({alias}.{LINE} + {self.base})"

    def own(self, nodes: Iterable[int]) -> list[int]:
        mine = self.nodes
        return [node for node in nodes if node in mine]

    def lines(self, nodes: Iterable[int]) -> list[int]:
        return [node - self.base for node in self.own(nodes)] if self.base else self.own(nodes)

    def same_key(self, one: str, other: str, key: Iterable[str] = ()) -> str:
        names = map(quoted, key or self.there.key)
        return " AND ".join(f"{one}.{name} = {other}.{name}" for name in names)

    def is_the_changed_row(self, row: str, staged: str) -> str:
        """Whether `row` is the one that the run changed. All that it left unchanged must agree."""
        key, afters = self.there.key, self.stage.afters
        names = [c.name for c in self.there.fit.columns.values() if not (key and c.name in afters)]
        whose = [
            new.name for old, new in self.there.fit.columns.items() if old in self.there.shape.whose
        ]
        names = [name for name in names if name not in (*key, *whose)]
        now, left = (
            listed(f"{row}.{quoted(name)}" for name in names),
            listed(f"{staged}.{quoted(afters.get(name, name))}" for name in names),
        )
        tests = [f"{row}.{quoted(one)} = {staged}.{quoted(afters.get(one, one))}" for one in key]
        return " AND ".join([*tests, *[f"ROW({now})::text = ROW({left})::text"] * bool(names)])


class Way(NamedTuple):
    """By which the rows of one table refer to those of another."""

    parent: tuple[str, str]  # as the archive names it
    parent_alias: str
    child_alias: str
    condition: str


def way_of(join: Join) -> Way:
    return Way(join.parent, quoted(join.parent[1]), quoted(join.table[1]), enclosed(join.on))


class Staged:
    def __init__(self, tx: Transaction, parts: list[Part], joins: Iterable[Join]) -> None:
        self.tx, self.parts, self._joins = tx, parts, list(joins)
        self.rows = [
            part for part in parts if not part.there.shape.changed or not part.there.changed
        ]
        self.changes = [part for part in parts if part.there.changed]
        self._going = {p.there.shape.names: p for p in parts if not p.there.shape.changed}

    def part_of(self, node: int) -> Part:
        return next(part for part in self.parts if node in part.nodes)

    def going(self, names: tuple[str, str]) -> Part | None:
        """The rows that this table lost."""
        return self._going.get(names)

    def ways(self, child: Part) -> Iterator[Way]:
        """Those by which its rows went with their parents, or lost their links to them."""
        shape = child.there.shape
        for one in shape.parents:
            parent = self.going((one.schema, one.name))
            above = parent.there.live(one.parent_columns) if parent else one.parent_columns
            if above and (own := child.there.live(one.columns)):
                pairs = zip(map(quoted, own), map(quoted, above), strict=True)
                same = " AND ".join(f"pgdrain_child.{a} = pgdrain_parent.{b}" for a, b in pairs)
                yield Way((one.schema, one.name), "pgdrain_parent", "pgdrain_child", same)
        for join in self._joins:
            if join.table == shape.names and not shape.changed:
                yield way_of(join)

    @cached_property
    def owners(self) -> dict[int, list[int]]:
        """Each row's parents by those ways."""
        return self._edges(
            (child, parent, way)
            for child in self.parts
            for way in self.ways(child)
            if (parent := self.going(way.parent))
        )

    @cached_property
    def children(self) -> dict[int, list[int]]:
        return graphs.reversed_of(self.owners)

    @cached_property
    def foreign_keys(self) -> list[catalog.ForeignKey]:
        """Those that the tables have now."""
        return catalog.foreign_keys(self.tx, None, [], [one.there.table.oid for one in self.parts])

    @cached_property
    def owning_keys(self) -> list[catalog.ForeignKey]:
        """Those under which no row can outlive its parent, from the tables down to any depth."""
        found: dict[int, catalog.ForeignKey] = {}
        tables = {one.there.table.whole for one in self.rows} | {oid for oid, _ in self.joined}
        while True:
            for key in catalog.foreign_keys(self.tx, None, sorted(tables), []):
                is_required = not any(pair["may_be_null"] for pair in key.pairs)
                if key.is_enforced and key.on_delete in ("car" if is_required else "c"):
                    found[key.oid] = key
            if (more := {key.referencing for key in found.values()}) <= tables:
                return list(found.values())
            tables |= more

    @cached_property
    def joined(self) -> list[tuple[int, Way]]:
        """The tables that `on` joins to these, even if none of their own rows is staged."""
        found = ((find_table(self.tx, *join.table), way_of(join)) for join in self._joins)
        return [(table.oid, way) for table, way in found if table]

    @cached_property
    def tables_near(self) -> dict[int, catalog.Member]:
        """The tables, and those that have such a key or a join."""
        oids = {one.there.table.whole for one in self.rows} | {oid for oid, _ in self.joined}
        oids |= {key.referencing for key in self.owning_keys}
        return {one.oid: one for one in catalog.members(self.tx, sorted(oids))}

    @cached_property
    def needs(self) -> dict[int, list[int]]:
        """For each row, the others that must be back before it."""
        found = [
            (child, parent, Way(("", ""), "pgdrain_parent", "staged", condition))
            for child in self.parts
            for key in self.keys_of(child)
            for parent in self.rows
            if parent.there.table.whole == key.referenced and has(parent, key, "parent")
            if (condition := matches(key, "pgdrain_parent", "staged"))
        ]
        found += [
            (
                change,
                rows,
                Way(("", ""), "back", "staged", change.is_the_changed_row("back", "staged")),
            )
            for change in self.changes
            if (rows := self.going(change.there.shape.names))
        ]
        return self._edges(found)

    def keys_of(self, part: Part) -> list[catalog.ForeignKey]:
        """Those of its table's foreign keys whose columns it has."""
        whole = part.there.table.whole
        return [k for k in self.foreign_keys if k.referencing == whole and has(part, k, "child")]

    @cached_property
    def tables_in_order(self) -> list[list[Part]]:
        """Parents first. Tables that refer to each other stand together."""
        if len(self.rows) < 2:
            return [self.rows] if self.rows else []
        needs: dict[int, list[int]] = {}
        for n, part in enumerate(self.rows):
            parents = [self.going(way.parent) for way in self.ways(part)]
            referenced = {key.referenced for key in self.keys_of(part)}
            needs[n] = [
                place
                for place, other in enumerate(self.rows)
                if other in parents or other.there.table.whole in referenced
            ]
        return [[self.rows[n] for n in group] for group in graphs.in_order(needs, needs)]

    def where(self, part: Part, nodes: Collection[int], condition: str) -> list[int]:
        """Those of the nodes that meet a condition on `staged`."""
        if not (lines := part.lines(nodes)):
            return []
        rows = f"FROM {part.stage.name} staged WHERE {part.stage.only(lines)} AND ({condition})"
        return self.tx.one(list[int], f"SELECT ARRAY(SELECT {part.node()} {rows})") or []

    def _edges(self, ways: Iterable[tuple[Part, Part, Way]]) -> dict[int, list[int]]:
        found = defaultdict(list)
        for child, parent, (_, above, below, condition) in ways:
            pairs = self.tx.one(
                tuple[list[int], list[int]],
                f"SELECT array_agg({child.node(below)}) AS children,"
                f" array_agg({parent.node(above)}) AS parents"
                f" FROM {child.stage.name} {below} JOIN {parent.stage.name} {above} ON {condition}",
            )
            for node, end in zip(*pairs, strict=True) if pairs and pairs[0] else ():
                found[node].append(end)
        return dict(found)


def pairs_of(key: catalog.ForeignKey) -> tuple[Pair, ...]:
    return loading.link_of(key, Effect.BLOCKS).pairs


def has(part: Part, key: catalog.ForeignKey, end: str) -> bool:
    """Whether it has the columns of the key's `child` or `parent`."""
    return {pair[end] for pair in key.pairs} <= {c.name for c in part.there.fit.columns.values()}


def matches(key: catalog.ForeignKey, parent: str, child: str) -> str:
    return " AND ".join(
        f"{child}.{quoted(pair.child)}{pair.child_as} {pair.operator}"
        f" {parent}.{quoted(pair.parent)}{pair.parent_as}"
        for pair in pairs_of(key)
    )
