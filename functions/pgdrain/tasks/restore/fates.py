"""Decides which of the staged rows go back, which are there already, and which are blocked."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pgdrain.store import listed, literal, quoted
from pgdrain.tasks.restore import graphs
from pgdrain.tasks.restore.plan import Key
from pgdrain.tasks.restore.staging import Part, Staged

_NO_JOIN = (
    "Only the policy's `on` tells whose row it is, and one of the rows that it may belong to is "
    "blocked. Apply the policy here."
)


class Cause(NamedTuple):
    error_class: str | None
    reason: str


class Earlier(NamedTuple):
    """The rows whose parent lay in an earlier batch, by what became of that parent."""

    put: set[int]
    same: set[int]
    blocked: set[int]
    asked_for: set[int]


class Fates:
    """A row that is neither put nor blocked is left out: it is there, or was put back before."""

    def __init__(
        self, staged: Staged, wanted: set[int], recorded: set[int], earlier: Earlier, is_whole: bool
    ) -> None:
        """With `is_whole`, every staged row is wanted, and no family has rows elsewhere."""
        self._staged, self.wanted = staged, wanted
        self.blocked: dict[int, Cause | None] = {}  # None if its parent's cause stands for it
        there, equal = set[int](), set[int]()
        for part in staged.rows:
            keys = part.there.uniques
            found = staged.where(part, wanted, _is_there(part, keys)) if keys else []
            there.update(found)
            equal.update(staged.where(part, found, _is_there(part, keys, is_equal=True)))
        absent = wanted - there
        # Such a row came back by another way, so only a key can tell which of its children did.
        self.equal, self.same = equal, equal - recorded
        left = absent & recorded
        left -= {
            n for p in staged.parts if p.there.shape.is_own and p.there.key for n in p.own(left)
        }
        if self.same or earlier.same:
            keyless = {n for part in staged.rows if not part.there.key for n in part.own(absent)}
            self.same |= earlier.same & keyless
            self.same |= graphs.reached(self.same, staged.children, keyless)
        self.put = absent - left - self.same
        taken = there - equal - recorded
        if len(self.put) < len(wanted):  # A parent that was gone has no child that is there.
            self.put |= earlier.put & absent
            self.put |= graphs.reached(self.put, staged.children, absent)
            self.same -= self.put
            taken |= {n for n in there - equal if not self.put.isdisjoint(staged.owners.get(n, ()))}
        self.replaced = _replaced(staged, taken) if is_whole and taken else set()
        taken -= self.replaced
        self.block(dict.fromkeys(earlier.blocked & self.put))
        for part, key in ((one, key) for one in staged.rows for key in one.there.uniques):
            said = f"Another row has the same {', '.join(key)}, and a restore overwrites nothing."
            clashing = staged.where(part, taken, _is_there(part, [key]))
            self.block(dict.fromkeys(clashing, Cause("23505", said)))
        for part in staged.parts:
            misfits = ((part.base + line, why) for line, why in part.stage.misfits.items())
            self.block({node: Cause("22000", why) for node, why in misfits if node in self.put})

    def leave_out(self, settled: set[int]) -> None:
        """For the rows that an earlier transaction has dealt with."""
        self.wanted, self.put = self.wanted - settled, self.put - settled
        self.blocked = {node: cause for node, cause in self.blocked.items() if node not in settled}

    def block(self, causes: Mapping[int, Cause | None]) -> None:
        """Blocks these rows with their families. Only the topmost rows of each keep a cause."""
        if not causes:
            return
        staged = self._staged
        owners, links = staged.owners, {n for part in staged.changes for n in part.nodes}
        for node, cause in causes.items():
            if node in self.blocked:
                continue
            family, stack = {node}, [node]
            while stack:
                one = stack.pop()
                # A link that cannot come back keeps no row away.
                near = [
                    *staged.children.get(one, ()),
                    *(() if one in links else owners.get(one, ())),
                ]
                family.update(new := [n for n in near if n in self.put and n not in family])
                stack += new
            tops = {one for one in family if family.isdisjoint(owners.get(one, ()))} or {node}
            if cause and node not in tops:
                label = staged.part_of(node).there.table.label
                cause = cause._replace(reason=f"A row of its family, in {label}: {cause.reason}")
            self.blocked |= {one: cause if one in tops else None for one in family}
            self.put -= family
        self.block({n: Cause(None, _NO_JOIN) for p in _unjoined(staged) for n in p.own(self.put)})

    def families(self) -> Iterator[list[list[int]]]:
        """The rows to put, in groups that do not depend on each other. Each group lists its
        families in the order in which they can go back. The latest to be deleted come first."""
        staged, links = self._staged, {n for part in self._staged.changes for n in part.nodes}
        owners = {node: some for node, some in staged.owners.items() if node not in links}
        nodes = sorted(self.put, reverse=True)
        if not (staged.owners or staged.needs):
            yield from ([[node]] for node in nodes)
            return
        families = graphs.together(nodes, owners)
        place = {node: n for n, family in enumerate(families) for node in family}
        needs: dict[int, set[int]] = {}
        for edges in (staged.owners, staged.needs):
            for node, others in edges.items():
                if node in place:
                    needs.setdefault(place[node], set()).update(
                        place[o] for o in others if o in place
                    )
        for group in graphs.together(range(len(families)), needs):
            order = graphs.in_order(group, needs) if group[1:] else [group]
            yield [[node for n in cycle for node in families[n]] for cycle in order]


def with_keys(staged: Staged, keys: Mapping[int, Key]) -> dict[int, int]:
    """The row of the policy's table that has each of these keys. Of several, it is the latest."""
    found: dict[int, int] = {}
    for part in (part for part in staged.parts if part.there.shape.is_own):
        there = part.there
        columns = [there.fit.columns[n] for n in there.shape.key if n in there.fit.columns]
        given = [[n, *key] for n, key in keys.items() if len(key) == len(columns)]
        if given and len(columns) == len(there.shape.key):
            rows = listed(f"({listed(map(literal, one))})" for one in given)
            same = " AND ".join(
                f"staged.{quoted(one.name)} = given.column{n}::{one.bare}"
                for n, one in enumerate(columns, 2)
            )
            found |= staged.tx.all(
                tuple[int, int],
                f"SELECT given.column1, max({part.node()}) FROM {part.stage.name} staged"
                f" JOIN (VALUES {rows}) given ON {same} GROUP BY 1",
            )
    return found


def _replaced(staged: Staged, taken: set[int]) -> set[int]:
    """The rows whose own key is in the table, and on which no other archived row depends."""
    alone = set() if _unjoined(staged) else taken - staged.children.keys() - staged.owners.keys()
    own = (part for part in staged.rows if part.there.shape.is_own and part.there.key)
    return {n for p in own for n in staged.where(p, alone, _is_there(p, [[*p.there.key]]))}


def _unjoined(staged: Staged) -> list[Part]:
    return [p for p in staged.rows if not (p.there.shape.is_own or any(staged.ways(p)))]


def _is_there(part: Part, keys: list[list[str]], is_equal: bool = False) -> str:
    def whole(alias: str) -> str:
        return f"ROW({listed(f'{alias}.{quoted(one.name)}' for one in part.there.written)})::text"

    equal = f" AND {whole('there')} = {whole('staged')}" * is_equal
    return " OR ".join(
        f"EXISTS (SELECT FROM {part.there.only} there"
        f" WHERE {part.same_key('there', 'staged', key)}{equal} OFFSET 0)"
        for key in keys
    )
