"""Reads a subject's tree from the catalog, and refuses one that would miss or lose a row."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pgdrain.config import Subject
from pgdrain.config.entries import Child
from pgdrain.config.subjects import TableScrub
from pgdrain.errors import BadChildren, Code, Notice, Refused
from pgdrain.rows import copies, scrubbing, shapes
from pgdrain.rows.family import Effect, Family, Link, loading, mentioned, naming
from pgdrain.rows.family import catalog as family_catalog
from pgdrain.rows.family import checks as family_checks
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.target import Scrubbed
from pgdrain.store import Transaction, enclosed
from pgdrain.tables import catalog, updates
from pgdrain.tables.names import find_column
from pgdrain.tasks.erase.tree import PERSON, Fate, Step, Tree, Way, checks, coverage, named, places

_TIMES = ("timestamp with time zone", "timestamp without time zone", "date")
_CREATED = ("createdat", "insertedat", "datejoined", "createdon", "created", "registeredat")
_COLUMN = r'\s*(?:("[^"]+"|\w+)\.)?("[^"]+"|\w+)\s*'


def load(tx: Transaction, subject: Subject, warnings: list[Notice] | None = None) -> Tree:
    """With `warnings`, it also tries the scrubs' values, and adds what it has to say of them."""
    return _Loader(tx, subject, warnings).tree()


def own_step(tx: Transaction, subject: Subject) -> Step:
    """The subject's own table, with only its key."""
    (own,) = family_catalog.members(tx, [naming.whole_table(tx, subject.table, "table").oid])
    if not (step := _step(tx, PERSON, own, Fate.DELETED)).key:
        raise Refused(
            f"table: {own.label} has no primary key, by which a request could name a row. Add one.",
            code=Code.BAD_TABLE,
        )
    return step


def created_column(tx: Transaction, subject: Subject, own: Step) -> str | None:
    if not subject.created:
        times = {c.name.lower().replace("_", ""): c for c in own.columns.values()}
        found = (times[name] for name in _CREATED if name in times)
        return next((one.name for one in found if one.bare in _TIMES), None)
    column = find_column(tx, own.table, subject.created, "created")
    if column.bare not in _TIMES:
        said = f"created: {column.name} of {own.table.label} is no timestamp or date. Name one."
        raise Refused(said, code=Code.BAD_COLUMN)
    return column.name


def _step(tx: Transaction, name: str, table: Member, fate: Fate) -> Step:
    key = next((one.columns for one in shapes.unique_keys(tx, table.oid) if one.is_never_null), [])
    columns = {one.name: one for one in catalog.columns(tx, table.oid)}
    return Step(name, table, fate, columns, tuple(key))


class _Loader:
    def __init__(self, tx: Transaction, subject: Subject, warnings: list[Notice] | None) -> None:
        self._tx, self._subject, self._warnings = tx, subject, warnings
        self._root = root = own_step(tx, subject)
        root.ways, root.referred_to = root.by_key(PERSON), set(root.key)
        self._named = named.find(tx, subject, root.table)
        self._own, self._members = self._named.own, dict(self._named.members)
        self._going = {root.table.oid: root}  # the steps that others hang from, by their tables
        self._others: dict[str, Step] = {}
        self._blank: dict[int, Step] = {}
        self._copies = copies.of_tables(tx, sorted(self._members.keys() - self._named.ignored))
        self._copies = [one for one in self._copies if one.oid not in self._named.ignored]

    def tree(self) -> Tree:
        self._add_children()
        keys = list(self._keys())
        for table, entry in self._named.scrubs:
            self._add_scrub(self._members[table.oid], entry, keys)
        uncovered = [link for link in keys if not self._cover(link, keys)]
        if uncovered:
            raise coverage.refusal(
                self._tx, self._subject, self._members, uncovered, set(self._going)
            )
        self._require_all_used()
        steps = self._in_order()
        tree = Tree(steps, places.of_copies(self._tx, steps, self._copies))
        tree.ignored, tree.ignored_oids = self._subject.ignore, self._named.ignored
        tree.added_later = self._named.added_later
        tree.created = created_column(self._tx, self._subject, self._root)
        checks.check(self._tx, tree)
        return tree

    def _load(self, oids: set[int]) -> None:
        if missing := sorted(oids - self._members.keys()):
            self._members |= {one.oid: one for one in family_catalog.members(self._tx, missing)}

    def _step(self, name: str, table: Member, fate: Fate) -> Step:
        if table.oid not in self._blank:
            self._blank[table.oid] = _step(self._tx, name, table, fate)
        return Step(name, table, fate, self._blank[table.oid].columns, self._blank[table.oid].key)

    def _add_children(self) -> None:
        for one in self._named.children:
            if one.oid not in self._going:
                step = self._step(f"deletes {one.label}", self._members[one.oid], Fate.DELETED)
                self._going[one.oid], step.may_be_shared = step, one.may_be_shared
        for one in (one for one in self._named.children if one.on):
            parent = self._going[one.parent or self._root.table.oid]
            self._join(self._going[one.oid], parent, one.on or "", "children")

    def _keys(self) -> Iterator[Link]:
        """Each foreign key to a table that loses rows. A table stands for those that inherit it."""
        above = {heir: oid for oid, step in self._going.items() for heir in step.table.heirs}
        above = {heir: oid for heir, oid in above.items() if heir not in self._going}
        known, is_a_copy = self._named.members, {one.oid for one in self._copies}
        keys = family_catalog.foreign_keys(self._tx, None, [*self._going, *above], [])
        keys = [key for key in keys if key.referenced in self._going or key.referenced in above]
        self._load({key.referencing for key in keys})
        found = {}
        for link in loading.merged(loading.link_of(key, Effect.DELETED) for key in keys):
            assert link.key is not None
            columns = {pair.child for pair in link.pairs}
            for oid in self._members[link.child].inherits_from if link.child not in known else ():
                if oid in known and columns <= known[oid].columns.keys():
                    link = replace(link, child=oid, only_in=())
            if link.key and link.parent in above:
                key = link.key._replace(only_referenced=[link.parent])
                link = replace(link, parent=above[link.parent], key=key)
            if link.child not in is_a_copy:
                found[link.parent, link.child, link.pairs, link.only_in] = link
        yield from found.values()

    def _add_scrub(self, table: Member, entry: TableScrub, keys: list[Link]) -> None:
        values = scrubbing.columns(self._tx, entry.columns, table, table.tree)
        if self._warnings is not None:
            self._warnings += scrubbing.check(self._tx, table, values, table.tree)
        if table.oid == self._root.table.oid and not entry.on:
            self._set(self._root, Fate.SCRUBBED, values)
            return
        name = f"scrubs {table.label} by {entry.on or entry.parent or 'its key'}"
        step = self._others.setdefault(name, self._step(name, table, Fate.SCRUBBED))
        self._set(step, Fate.SCRUBBED, values)
        listed = [
            naming.whole_table(self._tx, name, "children")
            for name in self._subject.child_tables * bool(entry.parent)
        ]
        join = Child(entry.table, "", entry.parent)
        parent = naming.parent_of(self._tx, join, self._own, listed, "scrub")
        if step.ways:
            return
        if entry.on:
            self._join(step, self._going[parent or self._own.oid], entry.on, "scrub")
            return
        own = [link for link in keys if link.child == table.oid]
        own = [link for link in own if not entry.parent or link.parent == (parent or self._own.oid)]
        if len(own) != 1:
            has = "several foreign keys" if own else "no foreign key"
            raise Refused(
                f"scrub: {table.label} has {has} to the person's rows. Say which of its rows are "
                f'theirs, as in on = "{table.name}.COLUMN = {self._own.name}.{self._root.key[0]}".',
                code=Code.BAD_SCRUB,
            )
        self._follow(step, own[0])

    def _set(self, step: Step, fate: Fate, values: tuple[Scrubbed, ...]) -> None:
        step.fate, step.new_values = fate, step.new_values + values
        names = [one.column for one in step.new_values]
        if len(set(names)) < len(names):
            said = f"scrub: a column of {step.table.label} is listed twice. Keep one entry."
            raise Refused(said, code=Code.BAD_SCRUB)
        step.derived = tuple(_derived(self._tx, step, names))

    def _cover(self, link: Link, keys: list[Link]) -> bool:
        """Gives a foreign key its step. False if the config does not say what becomes of it."""
        assert link.key is not None
        parent, child = self._going[link.parent], self._members[link.child]
        own = [pair.child for pair in link.pairs]
        cut = tuple(
            one.column for one in self._named.unlinked if one.oid == child.oid and one.column in own
        )
        parent_goes = parent.fate is Fate.DELETED and link.key.is_enforced
        is_set, scrubs = link.key.on_delete in "nd", self._scrubs_of(child)
        step = self._going.get(child.oid) if child.oid != self._root.table.oid else None
        is_only_way = step and not step.ways and sum(one.child == child.oid for one in keys) == 1
        if cut:
            family_checks.check_unlinked(child, replace(link, unlinked=cut))
            self._add_unlink(link, dict.fromkeys(cut, "NULL"))
        elif step and (not is_set or is_only_way):
            self._follow(step, link)
        elif not (step or scrubs or child.oid in self._named.ignored):
            return False
        elif parent_goes and is_set:  # Postgres would do this in one statement of any size.
            self._add_unlink(link, dict(shapes.set_on_delete(self._tx, link.key.oid)))
        elif parent_goes and (link.key.on_delete == "c" or child.oid not in self._named.ignored):
            cutting = (
                s for s in scrubs if any(c.is_null and c.column in own for c in s.new_values)
            )
            if not any(way.link.way == link.way for step in cutting for way in step.ways):
                raise checks.cannot_stay(child, link)
        if parent_goes and "SELECT" in child.privileges and not child.row_security:
            parent.referrers.append((child, link))
        return True

    def _scrubs_of(self, table: Member) -> list[Step]:
        scrubs = (one for one in self._others.values() if one.fate is Fate.SCRUBBED)
        return [one for one in scrubs if one.table.oid == table.oid]

    def _add_unlink(self, link: Link, values: dict[str, str]) -> None:
        table = self._members[link.child]
        name = f"unlinks {', '.join(values)} of {table.label}"
        if name not in self._others:
            step = self._others[name] = self._step(name, table, Fate.UNLINKED)
            new = (
                Scrubbed(
                    column,
                    step.columns[column].declared,
                    None,
                    None if sql == "NULL" else enclosed(sql),
                )
                for column, sql in values.items()
            )
            self._set(step, Fate.UNLINKED, tuple(new))
        self._follow(self._others[name], link)

    def _follow(self, step: Step, link: Link) -> None:
        parent = self._going[link.parent]
        equal = tuple((pair.child, pair.parent) for pair in link.pairs)
        link = replace(link, has_one_parent=not (link.key and link.key.has_period))
        below, above = zip(*equal, strict=True)
        step.ways.append(Way(parent.name, link, below, above, equal))
        parent.referred_to.update(above)

    def _join(self, step: Step, parent: Step, on: str, key: str) -> None:
        above, below = parent.table, step.table
        link = Link(above.oid, below.oid, Effect.DELETED, on=on, names=(above.name, below.name))
        naming.check_join(self._tx, Family({above.oid: above, below.oid: below}), link, on, key)
        link = replace(link, has_one_parent=loading.has_one_parent(self._tx, above, below, on))
        own, theirs = _read(step, parent, on), _read(parent, step, on) or tuple(parent.columns)
        is_plain = re.fullmatch(f"{_COLUMN}={_COLUMN}", on) and len(own) == len(theirs) == 1
        equal = ((own[0], theirs[0]),) if is_plain else ()
        step.ways.append(Way(parent.name, link, own, theirs, equal))
        parent.referred_to.update(theirs)

    def _require_all_used(self) -> None:
        reached = {PERSON}
        going = [one for one in self._going.values() if one is not self._root]
        while more := {s.name for s in going if any(w.parent in reached for w in s.ways)} - reached:
            reached |= more
        for step in (one for one in going if one.name not in reached):
            raise BadChildren(
                f"children: {step.table.label} has no foreign key to {self._own.label} or to "
                "another listed table, apart from any in `unlink`. List the table between them "
                "too, join it with { table, on }, or remove it from the list."
            )
        cut = {
            (s.table.oid, one.column)
            for s in self._others.values()
            for one in s.new_values
            if s.fate is Fate.UNLINKED
        }
        for one in (one for one in self._named.unlinked if (one.oid, one.column) not in cut):
            raise Refused(
                f"unlink: {one.column} of {one.label} is in no foreign key to {self._own.label} or "
                "to a listed table. To blank it, put it in `scrub` with an `on`.",
                code=Code.BAD_UNLINK,
            )

    def _in_order(self) -> list[Step]:
        """Scrubs come while their links are there, and a row goes after those that refer to it.

        A table that is only joined comes last, because a history trigger may write to it.
        """
        ordered, begun = list[Step](), set[Step]()

        def visit(step: Step) -> None:
            if step not in begun:
                begun.add(step)
                for child, _ in step.referrers:
                    visit(self._going.get(child.oid, step))
                ordered.append(step)

        is_keyed = [s for s in self._going.values() if any(way.link.key for way in s.ways)]
        begun.add(self._root)
        for step in is_keyed:
            visit(step)
        ordered.append(self._root)
        for step in self._going.values():
            visit(step)
        return [*sorted(self._others.values(), key=lambda s: s.fate is Fate.UNLINKED), *ordered]


def _derived(tx: Transaction, step: Step, names: list[str]) -> Iterator[Scrubbed]:
    table, found = step.table, set[str]()
    if table.reacts_to_update:
        found.update(updates.derived(tx, table.tree, set(names)))
    if any(one.generated for one in step.columns.values()):
        found.update(*updates.overwritten(tx, [{"oid": table.oid, "columns": [*names, *found]}]))
    for name in sorted((found & step.columns.keys()) - set(names)):
        column = step.columns[name]
        needs_text = column.is_required and column.bare in ("text", "character varying", "tsvector")
        yield Scrubbed(name, column.bare, "" if needs_text else None)


def _read(step: Step, other: Step, on: str) -> tuple[str, ...]:
    """The step's columns that `on` may name. Those after the other table's name are not its own."""
    others = rf'(?i)(?<![\w"])"?{re.escape(other.table.name)}"?\s*\.\s*("[^"]+"|\w+)'
    return tuple(mentioned(step.columns, re.sub(others, " ", on)))
