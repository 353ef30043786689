"""Rows and tables that refer to each other, as numbers."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

Edges = Mapping[int, Iterable[int]]


def reached(first: Iterable[int], edges: Edges, through: Container[int]) -> set[int]:
    """All of `through` that the edges lead to from `first`, without leaving `through`."""
    found, stack = set[int](), list(first)
    while stack:
        new = [one for one in edges.get(stack.pop(), ()) if one in through and one not in found]
        found.update(new)
        stack += new
    return found


def reversed_of(edges: Edges) -> dict[int, list[int]]:
    found = defaultdict(list)
    for start, ends in edges.items():
        for end in ends:
            found[end].append(start)
    return dict(found)


def together(nodes: Iterable[int], edges: Edges) -> list[list[int]]:
    """The groups that the edges join, in whichever direction. They keep the order of `nodes`."""
    groups = {node: [node] for node in nodes}
    for start, ends in edges.items():
        for end in ends:
            if start in groups and end in groups and groups[start] is not groups[end]:
                small, large = sorted((groups[start], groups[end]), key=len)
                large += small
                groups |= dict.fromkeys(small, large)
    return list({id(group): group for group in groups.values()}.values())


def in_order(nodes: Iterable[int], needs: Edges) -> list[list[int]]:
    """Each comes after all that it needs. Those that need each other form one group."""
    groups = {node: [node] for node in nodes}
    while True:
        first = {node: head for head, group in groups.items() for node in group}
        sorter = TopologicalSorter[int]({head: [] for head in groups})
        for node, head in first.items():
            sorter.add(head, *({first.get(one, head) for one in needs.get(node, ())} - {head}))
        try:
            return [groups[head] for head in sorter.static_order()]
        except CycleError as error:
            head, *others = dict.fromkeys(error.args[1])
            groups[head] += [node for other in others for node in groups.pop(other)]
