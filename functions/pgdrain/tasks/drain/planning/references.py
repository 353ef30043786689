"""Where a batch goes beyond its own table, and what a person should know of that."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pgdrain.errors import Code, Notice
from pgdrain.rows.family import Effect, Family
from pgdrain.rows.family.catalog import ForeignKey
from pgdrain.rows.indexes import how_to_build
from pgdrain.rows.target import Target
from pgdrain.store import Transaction
from pgdrain.tables import catalog, relations, trigger_needs
from pgdrain.tables.trigger_sources import Change


@dataclass
class References:
    warnings: list[Notice] = field(default_factory=list)
    cascades: list[str] = field(default_factory=list)  # the unlisted tables that lose rows too
    acted_on: list[str] = field(default_factory=list)  # all that lose rows or are updated
    unindexed: list[str] = field(default_factory=list)  # those whose foreign key has no index
    triggers: list[str] = field(default_factory=list)
    moves_rows: bool = False  # a link, a trigger or a rule may update the policy's own table


def follow(tx: Transaction, target: Target, family: Family, oids: list[int]) -> References:
    """`oids` are the policy's table and its partitions."""
    found = References()
    for link in family.links:
        label = family.members[link.child].label
        if link.effect is not Effect.BLOCKS:
            found.acted_on.append(label)
        if link.effect is Effect.CASCADED:
            found.cascades.append(label)
        if link.effect in (Effect.REWRITTEN, Effect.UNLINKED):
            found.moves_rows |= link.is_from_own
        if link.key is None:
            found.warnings.append(_without_key(label))
        elif not link.key.indexed:
            found.unindexed.append(link.key.label)
            found.warnings.append(_unindexed(link.key))
        if link.key and link.effect is Effect.REWRITTEN:
            said = (
                f"Deleting also rewrites {link.key.columns} in {link.key.label} (ON DELETE SET). "
                "Check that this is meant."
            )
            found.warnings.append(Notice(Code.ON_DELETE_SET, said))
    _check_members(tx, target, family, oids, found)
    found.warnings += _missing_grants(tx, target, family)
    found.cascades, found.acted_on = sorted(set(found.cascades)), sorted(set(found.acted_on))
    if found.cascades:
        said = (
            f"Cascades also delete rows of {', '.join(found.cascades)}, which are not counted. "
            "Check that this is meant."
        )
        found.warnings.append(Notice(Code.CASCADE, said))
    return found


def _check_members(
    tx: Transaction, target: Target, family: Family, own: list[int], found: References
) -> None:
    triggers = relations.triggers(tx, [*own, *family.going_tables], updated=bool(target.scrub))
    found.triggers = list(map(" ".join, triggers))
    found.moves_rows |= bool(triggers)
    acting = family.with_effect(Effect.DELETED, Effect.UNLINKED)
    for oid, updated in dict.fromkeys((one.child, bool(one.unlinked)) for one in acting):
        member, change = family.members[oid], "update" if updated else "delete"
        if updated:
            found.moves_rows |= bool(relations.can_move_rows(tx, own[:1], [oid], updated))
        for _, name in relations.triggers(tx, member.tree, updated):
            said = (
                f"The trigger {name} runs on each {change} in {member.label}. Check that "
                "it should, and expect smaller batches."
            )
            found.warnings.append(Notice(Code.DELETE_TRIGGER, said))


def _missing_grants(tx: Transaction, target: Target, family: Family) -> Iterator[Notice]:
    """It is no refusal, because a trigger may never reach the statement that needs one."""
    scrubbed = tuple(one.column for one in target.scrub)
    changes = [Change(target.oid, "UPDATE" if scrubbed else "DELETE", scrubbed)]
    for link in (link for link in family.links if link.effect is not Effect.BLOCKS):
        verb = "DELETE" if link.takes_the_child else "UPDATE"
        changes.append(Change(family.members[link.child].oid, verb, link.unlinked))
    needs = trigger_needs.of_changes(tx, changes)
    if grants := needs and trigger_needs.grants(needs, catalog.current_role(tx)):
        said = "Its triggers use tables that this role may not. As the tables' owner, run:"
        yield Notice(Code.MISSING_PRIVILEGE, said, " ".join(grants))


def _without_key(label: str) -> Notice:
    return Notice(
        Code.JOIN_WITHOUT_KEY,
        f"No foreign key guards the rows of {label}, so one that the application adds while its "
        "parent is deleted stays behind. Check that an index serves its `on`.",
    )


def _unindexed(key: ForeignKey) -> Notice:
    advice, index = how_to_build(key.label, key.columns, key.partitioned)
    said = f"The foreign key on {key.label} has no index, so each deleted row scans that table."
    return Notice(Code.UNINDEXED_FOREIGN_KEY, f"{said} {advice}", index)
