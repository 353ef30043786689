"""Follows foreign keys to the `children` and `unlink` without which a policy's rows are blocked."""

from dataclasses import dataclass, field

from pgdrain.config.entries import MAX_RELATED
from pgdrain.rows.family import columns_to_unlink
from pgdrain.tasks.drain.planning import blockers
from pgdrain_cli.suggestions import evidence, times, words
from pgdrain_cli.suggestions.proposal import PassedOver, Proposal
from pgdrain_cli.suggestions.schema import Column, ForeignKey, Schema, Table
from pgdrain_cli.suggestions.words import Kind


@dataclass
class Relatives:
    children: list[Table] = field(default_factory=list)
    unlink: list[tuple[Table, Column]] = field(default_factory=list)

    def keys(self) -> dict[str, list[str]]:
        lists = {
            "children": [one.label for one in self.children],
            "unlink": [f"{table.label}.{column.quoted}" for table, column in self.unlink],
        }
        return {key: entries for key, entries in lists.items() if entries}


def find(schema: Schema, proposal: Proposal) -> Relatives | PassedOver:
    """Tables that a cascade reaches are listed too, so that batches count and bound their rows."""
    root, found = proposal.table, Relatives()
    going = [root]
    for parent in going:  # The list grows meanwhile.
        for key in schema.keys_into[parent.oid]:
            child = schema.tables[key.child]
            if key.on_delete in "nd" or (child is root and key.on_delete == "c"):
                continue  # Postgres rewrites the first, and planning refuses the second.
            # A framework's own cascades are meant, and an application's table may be anywhere.
            is_meant = bool(proposal.framework) and key.on_delete == "c"
            columns = _to_unlink(child, key) if key.on_delete != "c" else []
            if columns and (proposal.framework or _stands_alone(schema, root, parent, key)):
                found.unlink += [(child, c) for c in columns if (child, c) not in found.unlink]
            elif not is_meant and (proposal.framework or _must_stay(root, parent, child, key)):
                said = f"Its rows cannot go without those of {child.label}, which should stay."
                return PassedOver(root, said)
            elif child not in going:
                going.append(child)
    found.children = going[1:]
    if max(len(found.children), len(found.unlink)) > MAX_RELATED:
        return PassedOver(root, f"More than {MAX_RELATED} tables depend on its rows.")
    return found


def _stands_alone(schema: Schema, root: Table, parent: Table, key: ForeignKey) -> bool:
    """Whether the rows that refer have a life of their own, as a customer with a last order has."""
    child = schema.tables[key.child]
    is_above = any(one.parent == child.oid for one in schema.keys_from[root.oid])
    is_named = blockers.names_the_parent([(name, "id") for name in key.columns], parent.name)
    has_a_role = blockers.names_a_role(key.columns, parent.name)
    if child is root or is_above or has_a_role or not is_named:
        return True
    kind = words.kind_of(child.name)
    is_thing = kind in (Kind.LASTING, Kind.BUSINESS) or bool(evidence.named(child, "naming"))
    return kind is not Kind.PART and (is_thing or times.is_dated(child))


def _must_stay(root: Table, parent: Table, child: Table, key: ForeignKey) -> bool:
    if key.on_delete != "c" and blockers.names_a_role(key.columns, parent.name):
        return True
    kind = words.kind_of(child.name)
    if kind is Kind.BUSINESS:
        return words.kind_of(root.name) is not Kind.BUSINESS
    # The rows of order_notes or event_tags are only about their order or event.
    stem = words.bare(parent.name).removesuffix("s")
    if words.bare(child.name).startswith(stem):
        return False
    if kind is Kind.LOG and times.is_dated(child):  # An audit log must outlive a session.
        return key.on_delete != "c"
    return kind is Kind.LASTING or bool(evidence.named(child, "lasting"))


def _to_unlink(child: Table, key: ForeignKey) -> list[Column]:
    may_be_null = {name: child.column(name).may_be_null for name in key.columns}
    return list(map(child.column, columns_to_unlink(may_be_null, key.is_match_full)))
