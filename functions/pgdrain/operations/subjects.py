"""What `plan` and `apply` do about subjects."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import psycopg
from msgspec import Struct

from pgdrain.config import Subject, to_json
from pgdrain.config.stored import Unreadable
from pgdrain.control import subjects
from pgdrain.engine import states
from pgdrain.errors import Code, MissingPrivilege, Notice, Refused
from pgdrain.rows import scrubbing
from pgdrain.rows.family import catalog
from pgdrain.rows.family.checks import require_none
from pgdrain.rows.holds import bearing, exemptions
from pgdrain.rows.schemas import Scope
from pgdrain.store import Database, Transaction, brief
from pgdrain.tables import names
from pgdrain.tables.likely import LikelyColumn, likely_columns
from pgdrain.tasks.erase.requests import records
from pgdrain.tasks.erase.task import name_for
from pgdrain.tasks.erase.tree import Fate, Step, Tree, loading


class Branch(Struct):
    table: str
    depth: int
    effect: Fate
    columns: str | None  # of the foreign key
    on: str | None
    sets: list[dict[str, str | None]]
    indexed: bool | None


class SubjectPlan(Struct, kw_only=True):
    subject: str
    enabled: bool
    refusal: str | None = None
    table: str | None = None
    key: list[str] = []
    created: str | None = None
    sets: list[dict[str, str | None]] = []  # if its own row stays
    tree: list[Branch] = []
    copies: list[str] = []
    not_reached: list[LikelyColumn] = []
    grace: str
    ledger: str | None
    notices: list[Notice] = []


class Difference(NamedTuple):
    name: str
    old: subjects.Applied | None
    new: Subject | None

    @property
    def before(self) -> Subject | None:
        """None also if it cannot be read."""
        with suppress(Unreadable):
            return self.old.read() if self.old else None
        return None


def describe(db: Database, name: str, subject: Subject, path: str) -> SubjectPlan:
    grace, now = str(subject.grace), datetime.now(UTC)
    plan = SubjectPlan(subject=name, enabled=subject.enabled, grace=grace, ledger=subject.ledger)
    with db.transaction(read_only=True, **Scope(path, now, now).settings()) as tx:
        tree = None
        try:
            with tx.savepoint():
                tree = loading.load(tx, subject, plan.notices)
                _add_tree(plan, tree)
                _require_checkable_holds(tx, tree)
        except Refused as refusal:
            plan.refusal, plan.notices = str(refusal), [refusal.notice]
        except (psycopg.ProgrammingError, psycopg.DataError) as error:
            plan.refusal = f"Trying the subject failed: {brief(error)} Mend that first."
            plan.notices = [Notice(Code.PREFLIGHT_FAILED, plan.refusal)]
        with suppress(Refused):
            plan.not_reached = _not_reached(tx, subject, tree)
    return plan


def _require_checkable_holds(tx: Transaction, tree: Tree) -> None:
    """It names all the grants that are missing at once."""
    grants = list[str]()
    for oid in sorted(tree.oids) if exemptions.may_be_any(tx) else ():
        try:
            bearing.reaching(tx, oid)
        except Refused as refusal:  # For any other cause, each request says why it is blocked.
            if isinstance(refusal, MissingPrivilege) and refusal.notice.sql:
                grants.append(refusal.notice.sql)
    require_none(grants, "An erasure must read the tables that lead to exempt rows.")


def _add_tree(plan: SubjectPlan, tree: Tree) -> None:
    root = tree.root
    plan.table, plan.key, plan.created = root.table.label, list(root.key), tree.created
    plan.sets = list(map(scrubbing.shown, root.new_values))
    plan.tree = list(_branches(tree, root, 1, {root}))
    plan.copies = [place.label for places in tree.copies.values() for place in places]
    for table, columns in {(b.table, b.columns): 0 for b in plan.tree if b.indexed is False}:
        said = f"{table} has no index on ({columns}), so each erasure reads all of it. Run:"
        sql = f"CREATE INDEX ON {table} ({columns});"
        plan.notices.append(Notice(Code.UNINDEXED_FOREIGN_KEY, said, sql))


def _branches(tree: Tree, parent: Step, depth: int, shown: set[Step]) -> Iterator[Branch]:
    for step in sorted(tree.steps, key=lambda one: one.table.label):
        for link in (
            way.link for way in step.ways if way.parent == parent.name and not way.is_by_key
        ):
            sets = list(map(scrubbing.shown, step.new_values)) if step.fate is Fate.SCRUBBED else []
            columns, indexed = (link.key.columns, link.key.indexed) if link.key else (None, None)
            yield Branch(step.table.label, depth, step.fate, columns, link.on, sets, indexed)
            if step not in shown:
                shown.add(step)
                yield from _branches(tree, step, depth + 1, shown)


def _not_reached(tx: Transaction, subject: Subject, tree: Tree | None) -> list[LikelyColumn]:
    own = loading.own_step(tx, subject).table
    steps = tree.steps if tree else []
    going = {own.oid: own.name} | {
        s.table.oid: s.table.name for s in steps if s.fate is Fate.DELETED
    }
    known = {(step.table.label, name) for step in steps for way in step.ways for name in way.reads}
    left, joined = set[str](), [] if tree else [one.table for one in subject.joined]
    for name in [*subject.ignore, *joined]:
        with suppress(Refused):
            left.add(names.find_table(tx, name).label)
    left |= {place.label for places in (tree.copies.values() if tree else ()) for place in places}
    is_a_person = any("mail" in name.lower() or name.lower() == "username" for name in own.columns)
    roles = ["actor_id", "author_id", "owner_id", "creator_id", "user_id"] * is_a_person
    keys = catalog.foreign_keys(tx, None, [own.oid], [])
    roles += [str(pair["child"]) for key in keys if key.referenced == own.oid for pair in key.pairs]
    found = likely_columns(tx, going, roles)
    return [one for one in found if (one.table, one.column) not in known and one.table not in left]


def differences(
    applied: list[subjects.Applied], wanted: dict[str, Subject], path: str
) -> list[Difference]:
    stored = {one.name: one for one in applied}
    each = (Difference(name, stored.get(name), wanted.get(name)) for name in wanted | stored)
    return [
        d for d in each if not (d.old and d.new and (d.before, d.old.search_path) == (d.new, path))
    ]


def store(tx: Transaction, found: list[Difference], path: str) -> list[int]:
    """Returns the runs that it cancels. Their requests go on in new ones, under the new config."""
    records.take_turn(tx, waits=True)
    cancelled = []
    for name, _, new in found:
        cancelled += states.cancel_all(tx, name_for(name), "Its subject was changed or removed.")
        if new:
            subjects.put(tx, name, to_json(new), path)
        else:
            subjects.remove(tx, name)
        records.follow_the_config(tx, name, str(new.grace) if new else None)
    records.follow_the_config(tx, None, None)
    return cancelled
