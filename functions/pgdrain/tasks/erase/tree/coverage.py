"""The lines that would cover every foreign key to a person's rows."""

import re

from pgdrain.config import Subject
from pgdrain.config.writing import toml
from pgdrain.errors import Code, Refused, first_few
from pgdrain.rows.family import Effect, Link, catalog, loading
from pgdrain.rows.family.catalog import Member
from pgdrain.store import Transaction, quoted
from pgdrain.tables.catalog import find_table


def refusal(
    tx: Transaction, subject: Subject, members: dict[int, Member], keys: list[Link], going: set[int]
) -> Refused:
    """A row that can do without its link is to stay. Any other goes, and so brings more keys."""
    own, known = next(iter(members)), dict(members)
    children, unlink = dict.fromkeys(subject.children), dict.fromkeys(subject.unlink)
    uncovered = [f"{known[one.child].label} ({one.key.columns})" for one in keys if one.key]
    while keys:
        known |= {one.oid: one for one in catalog.members(tx, [link.child for link in keys])}
        more = []
        for link in keys:
            table, cascades = _name(tx, known[link.child]), link.key and link.key.on_delete == "c"
            if link.to_unlink and (link.child == own or not cascades):
                unlink |= dict.fromkeys(f"{table}.{_spelt(name)}" for name in link.to_unlink)
            elif link.child not in going:
                going.add(link.child)
                more.append(link.child)
                children[table] = None
        found = catalog.foreign_keys(tx, None, more, []) if more else []
        keys = [loading.link_of(key, Effect.DELETED) for key in found if key.referenced in more]
    lists = {"children": list(children), "unlink": list(unlink)}
    lines = "\n".join(f"{key} = {toml(entries)}" for key, entries in lists.items() if entries)
    return Refused(
        f"The subject does not say what becomes of the rows of {first_few(uncovered, 10)}. "
        "Name each table in `children`, `unlink`, `scrub` or `ignore`. These lines delete the rows "
        f"that cannot do without their link, and keep the others:\n{lines}",
        code=Code.KEY_NOT_COVERED,
        config=lines,
    )


def _name(tx: Transaction, table: Member) -> str:
    on_the_path = find_table(tx, None, table.name)
    return _spelt(table.name) if on_the_path and on_the_path.oid == table.oid else table.label


def _spelt(name: str) -> str:
    return name if re.fullmatch("[a-z_][a-z0-9_]*", name) else quoted(name)
