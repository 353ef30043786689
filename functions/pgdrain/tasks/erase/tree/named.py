"""The tables and columns that a subject names, and whether the role may do with them as it says."""

from contextlib import suppress
from dataclasses import dataclass

from pgdrain.config import Subject
from pgdrain.config.entries import NewValue
from pgdrain.config.subjects import TableScrub
from pgdrain.errors import Code, Refused
from pgdrain.rows.family import catalog, checks, naming
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.target import Listed, Unlinked
from pgdrain.store import Transaction, listed, quoted
from pgdrain.tables import names
from pgdrain.tables.catalog import FoundTable


@dataclass
class Named:
    own: FoundTable
    children: tuple[Listed, ...]
    unlinked: tuple[Unlinked, ...]
    scrubs: list[tuple[FoundTable, TableScrub]]
    ignored: set[int]
    added_later: set[tuple[int, str]]  # each table and column
    members: dict[int, Member]  # of all these tables, with the subject's own first


def find(tx: Transaction, subject: Subject, own_member: Member) -> Named:
    own, ignored = naming.whole_table(tx, subject.table, "table"), set()
    children = naming.children(tx, subject, own, [*own_member.tree, *own_member.heirs])
    unlinked = naming.unlinked(tx, subject)
    scrubs = [(naming.whole_table(tx, one.table, "scrub"), one) for one in subject.scrub]
    for name in subject.ignore:
        with suppress(Refused):  # It may be left only in archives.
            ignored.add(names.find_table(tx, name, "ignore", may_be_foreign=True).whole)
    oids = (
        [one.oid for one in children] + [one.oid for one in unlinked] + [t.oid for t, _ in scrubs]
    )
    members = {own.oid: own_member} | {m.oid: m for m in catalog.members(tx, [*oids, *ignored])}
    later = {_column(tx, written) for written in subject.added_later}
    _require_privileges(
        tx, named := Named(own, children, unlinked, scrubs, ignored, later, members)
    )
    return named


def _column(tx: Transaction, written: str) -> tuple[int, str]:
    if not (parts := names.table_and_column(written)):
        said = (
            f'added_later: {written} names no column. Write table.column, as in "events.user_id".'
        )
        raise Refused(said, code=Code.BAD_COLUMN)
    table = naming.whole_table(tx, parts[0], "added_later")
    return table.oid, names.find_column(tx, table, parts[1], "added_later").name


def _require_privileges(tx: Transaction, named: Named) -> None:
    """All at once, before any other check can stumble over one of them."""
    stays = any(table.oid == named.own.oid for table, _ in named.scrubs)
    deleted = [one.oid for one in named.children] + [named.own.oid] * (not stays)
    updated = [(one.oid, quoted(one.column)) for one in named.unlinked]
    for table, entry in named.scrubs:
        updated += [(table.oid, c.column if isinstance(c, NewValue) else c) for c in entry.columns]
    grants = []
    for oid in dict.fromkeys([*deleted, *(oid for oid, _ in updated)]):
        table = named.members[oid]
        written = [name for of, name in updated if of == oid and "UPDATE" not in table.privileges]
        columns = (names.find_column(tx, table, name, "scrub") for name in written)
        barred = listed(dict.fromkeys(quoted(one.name) for one in columns if not one.may_update))
        lacking = ["DELETE"] * (oid in deleted and "DELETE" not in table.privileges)
        grants += checks.missing(
            table, "table", listed(lacking + [f"UPDATE ({barred})"] * bool(barred))
        )
    checks.require_none(grants, f"The role {named.own.role} lacks privileges on its tables.")
