"""Refuses a subject that does not say what becomes of some table, with the lines that would."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pgdrain.config import Subject
from pgdrain.config.entries import Child
from pgdrain.config.writing import toml
from pgdrain.errors import Code, Refused, first_few
from pgdrain.rows.family import Effect, Link, catalog, loading
from pgdrain.rows.family.catalog import Member
from pgdrain.store import Transaction, literal, quoted
from pgdrain.tables import likely
from pgdrain.tables.catalog import FoundTable, columns, find_table
from pgdrain.tables.trigger_sources import Change
from pgdrain.tasks.erase.tree import Fate, Step, Tree, triggers

_ANY_ROWS_ID = re.compile(r"(?i)(row|record|object|entity|resource|target|auditable)_?(id|pk)")


class Uncovered(Refused):
    """With the entries that would cover what is missing."""

    code = Code.KEY_NOT_COVERED

    def __init__(self, said: str, lists: Mapping[str, Sequence[str | Child]]) -> None:
        self.lists = {key: list(entries) for key, entries in lists.items() if entries}
        lines = "\n".join(f"{key} = {toml(entries)}" for key, entries in self.lists.items())
        super().__init__(f"{said}\n{lines}", config=lines)


def refusal(
    tx: Transaction, subject: Subject, members: dict[int, Member], keys: list[Link], going: set[int]
) -> Refused:
    """`members` begins with the subject's own table, and `keys` are those that are not covered.

    A row that can do without its link is to stay. Any other goes, and so brings more keys.
    """
    own, known = next(iter(members)), dict(members)
    children, unlink = dict.fromkeys(subject.children), dict.fromkeys(subject.unlink)
    uncovered = [f"{known[one.child].label} ({one.key.columns})" for one in keys if one.key]
    cut = defaultdict[int, list[str]](list)  # each table's links to the person
    while keys:
        known |= {one.oid: one for one in catalog.members(tx, [link.child for link in keys])}
        more = []
        for link in keys:
            table, cascades = _name(tx, known[link.child]), link.key and link.key.on_delete == "c"
            if link.to_unlink and (link.child == own or not cascades):
                unlink |= dict.fromkeys(f"{table}.{_spelt(name)}" for name in link.to_unlink)
                cut[link.child] += link.to_unlink if link.parent == own else []
            elif link.child not in going:
                going.add(link.child)
                more.append(link.child)
                children[table] = None
        found = catalog.foreign_keys(tx, None, more, []) if more else []
        keys = [loading.link_of(key, Effect.DELETED) for key in found if key.referenced in more]
    changes = [(oid, None) for oid in sorted(going)] + [each for each in cut.items() if each[1]]
    shared = dict.fromkeys(subject.allow_shared)
    for oid, links in changes:
        change = Change(oid, "UPDATE" if links else "DELETE", tuple(links or ()))
        taken = triggers.of_the_person if oid == own else triggers.personal
        copies = triggers.copies(tx, change, {oid: links or taken(columns(tx, oid))})
        for _, history in triggers.unnamed(tx, copies, {*known, *going}):
            joins = _joins(tx, history, known[oid], known[own], links)
            children |= dict.fromkeys(joins)
            # An old row can name several people, and must go with any one of them.
            shared |= dict.fromkeys(one.table for one in joins[1:])
    return Uncovered(
        f"The subject does not say what becomes of the rows of {first_few(uncovered, 10)}. "
        "Name each table in `children`, `unlink`, `scrub` or `ignore`. These lines delete the rows "
        "that cannot do without their link, and keep the others:",
        {"children": list(children), "unlink": list(unlink), "allow_shared": list(shared)},
    )


def unnamed_history(
    tx: Transaction, tree: Tree, step: Step, trigger: str, history: FoundTable
) -> Refused:
    links = step.overwritten if step.fate is Fate.UNLINKED else None
    joins = _joins(tx, history, step.table, tree.root.table, links)
    lines = "".join(f"\n{toml(one)}" for one in joins)
    if joins[1:]:
        lines += f"\nallow_shared = {toml([joins[0].table])}"
    return Refused(
        f"The trigger {trigger} would copy what an erasure takes from {step.table.label} into "
        f"{history.label}. Name that table in `children` or `scrub`, with an `on` that finds "
        f"the person's rows there, or in `ignore`.{' This may fit:' * bool(lines)}{lines}",
        code=Code.KEY_NOT_COVERED,
    )


def _joins(
    tx: Transaction, history: FoundTable, table: Member, own: Member, links: list[str] | None
) -> list[Child]:
    """`links` are the columns by which rows that stay refer to the person."""
    return _by_links(tx, history, own, links) if links else _by_name(tx, history, table, own)


def _by_links(tx: Transaction, history: FoundTable, own: Member, links: list[str]) -> list[Child]:
    """By the same columns, or by their names in the JSON of the old row."""
    found, name, key = columns(tx, history.oid), _spelt(history.name), f"{_spelt(own.name)}.id"
    documents = [_spelt(one.name) for one in found if one.bare in ("json", "jsonb")][:1]
    ons = [f"{name}.{_spelt(one.name)} = {key}" for one in found if one.name in links] or [
        f"{name}.{document} ->> {literal(link)} = {key}::text"
        for document in documents
        for link in links
    ]
    return [Child(_name(tx, history), on) for on in ons] * ("id" in own.columns)


def _by_name(tx: Transaction, history: FoundTable, table: Member, own: Member) -> list[Child]:
    """By a column that is named after the table, as user_id is after users, or by a copy's id."""
    has = [one.name for one in columns(tx, history.oid)]
    is_a_copy = table.columns.keys() <= set(has)
    if not is_a_copy and any(map(_ANY_ROWS_ID.fullmatch, has)):
        return []  # Its user_id is who made the change.
    found = ["id"] if is_a_copy else [name for name in has if name in likely.names_for(table.name)]
    on = f"{_spelt(history.name)}.{{}} = {_spelt(table.name)}.id"
    parent = None if table.oid == own.oid else _name(tx, table)
    each = [Child(_name(tx, history), on.format(_spelt(name)), parent) for name in found]
    return each * ("id" in table.columns)


def _name(tx: Transaction, table: FoundTable) -> str:
    on_the_path = find_table(tx, None, table.name)
    return _spelt(table.name) if on_the_path and on_the_path.oid == table.oid else table.label


def _spelt(name: str) -> str:
    return name if re.fullmatch("[a-z_][a-z0-9_]*", name) else quoted(name)
