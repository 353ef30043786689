"""A table's partitions and children, and what the cutoff says about each."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from pgdrain.config import Policy
from pgdrain.errors import Code, Refused
from pgdrain.rows import placeholders
from pgdrain.rows.target import Target
from pgdrain.store import Transaction, listed, typed
from pgdrain.tables.catalog import Member

_RANGE = re.compile(r"FOR VALUES FROM \('?(.*?)'?\) TO \('?(.*?)'?\)$")


class Age(NamedTuple):
    oid: int
    all_live: bool | None
    all_expired: bool | None  # apart from any time that means "never"
    may_have_placeholders: bool


@dataclass
class Tree:
    """A table's leaves, sorted by what a run does with them."""

    labels: dict[int, str]
    by_rows: list[Member] = field(default_factory=list)
    pruned: list[Member] = field(default_factory=list)  # they hold no expired row
    whole: list[tuple[Member, list[Member]]] = field(default_factory=list)  # each with its leaves


def sort(tx: Transaction, policy: Policy, target: Target, members: list[Member]) -> Tree:
    by_expiry = {member.oid: member for member in members if member.split_by_expiry}
    if policy.partitions != "rows" and not by_expiry:
        needed = f"a table partitioned by range on {target.time_label} alone"
        raise refusal(policy, f"needs {needed}, and {target.label} is not. Set")
    ages = ages_of(tx, target, {m.oid: m.bound for m in members if m.parent in by_expiry})
    tree = Tree({member.oid: member.label for member in members})
    lists: dict[int | None, list[Member]] = {None: tree.by_rows}
    for member in members:
        if member.oid in lists:  # It inherits from two parents.
            continue
        home = lists[member.parent]
        if home is tree.by_rows and member.oid in ages:
            if ages[member.oid].all_live:
                home = tree.pruned
            elif ages[member.oid].all_expired and policy.partitions != "rows":
                home = []
                tree.whole.append((member, home))
                _require_ownership(policy, by_expiry[member.parent or 0], member)
        lists[member.oid] = home
        if member.kind == "f" and home is not tree.pruned:
            raise Refused(
                f"table: {member.label} is a foreign table under {target.label}, and pgdrain "
                "cannot checkpoint a delete on another server. Detach it, or write a policy for "
                "each local partition.",
                code=Code.BAD_TABLE,
            )
        if member.kind == "r":
            home.append(member)
    return tree


def ages_of(tx: Transaction, target: Target, bounds: dict[int, str | None]) -> dict[int, Age]:
    """Compares partitions' bounds with the cutoff. A default partition is left out."""
    ranges = {oid: bounds_of(text) for oid, text in bounds.items() if text and _RANGE.match(text)}
    if not ranges:
        return {}
    each = (
        f"({oid}, {typed(lo, target.type)}, {typed(hi, target.type)})"
        for oid, (lo, hi) in ranges.items()
    )
    # A partition that can hold 0 can hold rows that never expire.
    floor = f"lo >= {typed(target.floor, 'numeric')}" if target.floor else "true"
    keeps_some = not (target.floor or target.expires_placeholders)
    bound = typed(target.bound, target.bound_type)
    may_have = f"coalesce(lo < {placeholders.ALL_BEFORE}, true)" if keeps_some else "false"
    query = (
        f"SELECT oid, lo >= {bound} AS all_live, hi <= {bound} AND {floor} AS all_expired,"
        f" {may_have} AS may_have_placeholders FROM (VALUES {listed(each)}) partition (oid, lo, hi)"
    )
    return {row.oid: row for row in tx.all(Age, query)}


def bounds_of(text: str) -> tuple[str | None, str | None]:
    """The values of a range partition's FROM and TO. None stands for no bound."""
    lo, hi = (None if one in ("MINVALUE", "MAXVALUE") else one for one in _RANGE.findall(text)[0])
    return lo, hi


def _require_ownership(policy: Policy, *tables: Member) -> None:
    for table in tables:
        if not table.owned:
            cure = "Grant this role the owner's role, or set"
            raise refusal(policy, f"needs ownership of {table.label}. {cure}")


def refusal(policy: Policy, fault: str) -> Refused:
    """`fault` ends with the start of a cure."""
    said = f'partitions: "{policy.partitions}" {fault} partitions = "rows".'
    return Refused(said, code=Code.BAD_PARTITIONS, config='partitions = "rows"')
