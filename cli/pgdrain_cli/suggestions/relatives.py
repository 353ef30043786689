"""Follows the foreign keys to a proposed table, and decides what becomes of the rows at their ends.

A part of a row goes with it. Any other row that refers to it keeps it.
"""

from dataclasses import dataclass, field, replace

from pgdrain.config.entries import MAX_RELATED
from pgdrain.rows.family import columns_to_unlink
from pgdrain.tables.likely import singulars
from pgdrain.tasks.drain.planning import blockers
from pgdrain.tasks.drain.planning.times import TIMES
from pgdrain_cli.suggestions import times, words
from pgdrain_cli.suggestions.evidence import LOGS, is_a_pointer
from pgdrain_cli.suggestions.proposal import Basis, Proposal
from pgdrain_cli.suggestions.schema import Column, ForeignKey, Schema, Table
from pgdrain_cli.suggestions.times import Meaning
from pgdrain_cli.suggestions.words import Kind

_CUTOFF = "current_setting('pgdrain.cutoff')::timestamptz"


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


def find(schema: Schema, proposal: Proposal) -> tuple[Proposal, Relatives]:
    """Tables that a cascade reaches are listed too, so that batches count and bound their rows."""
    walk = _Walk(schema, proposal)
    for parent in walk.going:  # The list grows meanwhile.
        for key in schema.keys_into[parent.oid]:
            walk.follow(key, parent, schema.tables[key.child])
    if max(len(walk.going) - 1, len(walk.unlink)) > MAX_RELATED:
        walk.questions.append(f"Over {MAX_RELATED} tables depend on its rows. May they all go?")
    return walk.amended(), Relatives(walk.going[1:], list(dict.fromkeys(walk.unlink)))


class _Walk:
    def __init__(self, schema: Schema, proposal: Proposal) -> None:
        self._schema, self._proposal, self._root = schema, proposal, proposal.table
        self.going, self.unlink = [proposal.table], list[tuple[Table, Column]]()
        self.questions = [proposal.question] if proposal.question else []
        self._keepers: dict[str, Table] = {}  # by the condition under which they do not keep a row

    def follow(self, key: ForeignKey, parent: Table, child: Table) -> None:
        if key.on_delete in "nd" or (child is self._root and key.on_delete == "c"):
            return  # Postgres rewrites the first, and planning refuses the second.
        columns = _to_unlink(child, key) if key.on_delete != "c" else []
        # Nearly every person or order has rows that refer to it. Such a table is doubtful anyway.
        may_keep = not (self._proposal.framework or parent.kind in (Kind.PEOPLE, Kind.BUSINESS))
        expiries = [c for c, its in times.candidates(child).items() if its is Meaning.EXPIRY]
        if self._is_a_part(key, parent, child) and (self._proposal.framework or not expiries):
            self.going += [child] * (child not in self.going)
        elif may_keep and parent is self._root and child is not parent:
            self._keep_for(key, parent, child, expiries)
        elif columns:
            self.unlink += [(child, column) for column in columns]
            if child is parent is self._root and not self._proposal.framework:
                self.questions.append(f"May the rows that stay lose their {columns[0].quoted}?")
        else:
            self.going += [child] * (child not in self.going)
            self.questions.append(f"May the rows of {child.label} go with it?")

    def amended(self) -> Proposal:
        proposal = replace(self._proposal, question=next(iter(self.questions), None))
        if not self._keepers:
            return proposal
        keepers = tuple(dict.fromkeys(self._keepers.values()))
        where = " and ".join(filter(None, [proposal.keys.get("where"), *self._keepers]))
        why = f"{proposal.why} A row stays while {' or '.join(t.label for t in keepers)} needs it."
        return replace(proposal, keys=proposal.keys | {"where": where}, why=why, reads=keepers)

    def _keep_for(self, key: ForeignKey, root: Table, child: Table, expiries: list[Column]) -> None:
        alias = " referring" * (child.name == root.name)
        name = alias.strip() or child.quoted_name
        tests = [
            f"{name}.{child.column(own).quoted} = {root.quoted_name}.{root.column(its).quoted}"
            for own, its in zip(key.columns, key.referred, strict=True)
        ]
        ends = [c for c, its in times.candidates(child).items() if its is Meaning.END]
        is_plain = len(expiries) == 1 and expiries[0].type in TIMES and not ends
        if is_plain and child.kind is Kind.SHORT_LIVED and self._is_a_part(key, root, child):
            tests.append(f"({name}.{expiries[0].quoted} < {_CUTOFF}) is not true")
            self.going += [child] * (child not in self.going)
        elif root.kind is Kind.LIKELY_LOG:
            self.questions.append(f"Is it only a log? The rows of {child.label} refer to it.")
        rows = f"select from {child.label}{alias} where {' and '.join(tests)}"
        self._keepers[f"not exists ({rows})"] = child

    def _is_a_part(self, key: ForeignKey, parent: Table, child: Table) -> bool:
        cascades, root = key.on_delete == "c", self._root
        if self._proposal.framework:  # Its own cascades are meant. Any other table may be anyone's.
            return cascades
        if child is root or (blockers.names_a_role(key.columns, parent.name) and not cascades):
            return False
        if _is_binding(child) and root.kind is not Kind.BUSINESS:
            return False
        if not cascades and _to_unlink(child, key):
            return False
        if root.kind is child.kind is Kind.WORK:  # such as the tasks of a run
            return True
        is_deleted = self._proposal.basis is Basis.SOFT_DELETE
        if is_deleted and words.has_word("container", root.name, -1):
            return blockers.names_the_parent([(name, "id") for name in key.columns], parent.name)
        if Meaning.END in times.candidates(child).values() and child.kind is not Kind.SHORT_LIVED:
            return False
        # The rows of order_notes or event_tags are only about their order or event.
        stem = min(singulars(words.bare(parent.name)))
        if words.bare(child.name).startswith(stem) or (
            child.kind is Kind.PART and len(words.split(child.name)) == 1
        ):
            return root.kind is not Kind.LIKELY_LOG or not times.is_dated(child)
        if child.kind in (Kind.LASTING, Kind.PEOPLE, *LOGS) or child.named("lasting"):
            return False
        is_an_extension = tuple(key.columns) in child.unique_keys and not times.is_dated(child)
        has_own_life = Meaning.DELETED in times.candidates(child).values() or child.named("naming")
        return is_an_extension or (cascades and not has_own_life)


def _is_binding(table: Table) -> bool:
    """Whether its rows may be about money or a promise, as the lines of an order are."""
    names = [table.name, *(one.name for one in table.columns if is_a_pointer(one))]
    is_named_so = any(
        words.has_word(key, name) for key in ("business", "binding") for name in names
    )
    return is_named_so or bool(table.named("summed"))


def _to_unlink(child: Table, key: ForeignKey) -> list[Column]:
    may_be_null = {name: child.column(name).may_be_null for name in key.columns}
    return list(map(child.column, columns_to_unlink(may_be_null, key.is_match_full)))
