"""The columns that a policy overwrites in rows that stay, and whether a policy's SQL reads them.

What a trigger writes is told from its function's source. One that names pgdrain, in its WHEN or
in its function, is taken to make way for it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pgdrain.config import Policy
from pgdrain.errors import Code, Refused
from pgdrain.rows import reads
from pgdrain.rows.family import ROOT, Family, Link
from pgdrain.rows.reads import Column, Reads, Row
from pgdrain.rows.target import Target
from pgdrain.store import Transaction
from pgdrain.tables import updates
from pgdrain.tables.updates import NAME, spelt

TRIGGER_CURE = (
    "create that trigger with WHEN (coalesce(current_setting('pgdrain.cutoff', true), '') = ''), "
    "so that it does not run for pgdrain"
)
_UPDATE = re.compile(rf"(?is)\bupdate\s+(?:only\s+)?(?:\S+\.)?{NAME}[^;]*?\bset\b([^;]*)")
_OWN_ROW = re.compile(rf"(?i)\bwhere\s+(?:\w+\.)?{NAME}\s*=\s*old\.\"?\1\b")


class Overwrite(NamedTuple):
    how: str
    table: Row
    label: str
    columns: set[str]  # with the generated columns that are made from them
    link: Link | None = None  # None for a scrub, and for what a delete trigger does
    is_by_a_trigger: bool = False

    def among(self, table: Row, columns: set[str]) -> str | None:
        """One of these columns of the table that it overwrites, in words."""
        met = sorted(self.columns & columns)
        is_met = met and not set(table.tree).isdisjoint(self.table.tree)
        return self._said(met[0]) if is_met else None

    def read_by(self, found: Reads, family: Family) -> str | None:
        """The same for the columns that some SQL reads."""
        tree = set(self.table.tree)
        aliases = {one.alias for one in found.scanned if one.oid in tree}
        aliases |= {row.name for row in found.rows if tree.intersection(row.tree)}
        compared = found.compared - self._harmless(found, family)
        read = found.columns | {column for column, _ in compared}
        names = {name for alias, name in read if alias in aliases}
        names |= found.unplanned if self.table.name in found.unplanned else set()
        whole_row = any((alias, "*") in read for alias in aliases)
        met = sorted(self.columns if whole_row else self.columns & names)
        return self._said(met[0]) if met else None

    def _harmless(self, found: Reads, family: Family) -> set[tuple[Column, Column]]:
        """A join by the key itself, down from the judged row, meets only that row's own links.

        They are cut when that row goes, so no row that stays is judged in another way.
        """
        key = self.link and self.link.key
        if not (self.link and key) or (key.on_delete == "d" and not self.link.unlinked):
            return set()
        tables = {one.alias: one.whole for one in found.scanned}
        tables |= {row.name: row.oid for row in found.rows}
        reached = {(row.name, row.oid) for row in found.rows}
        harmless = set()
        for link in family.links:
            parent = family.members[ROOT].oid if link.parent == ROOT else link.parent
            for above in [alias for alias, oid in reached if oid == parent]:
                for alias in (one for one in tables if tables[one] == link.child and one != above):
                    join = {((alias, pair.child), (above, pair.parent)) for pair in link.pairs}
                    if join and join <= found.compared:
                        harmless |= join if link == self.link else set()
                        reached |= {(alias, link.child)} if link.takes_the_child else set()
        return harmless

    def _said(self, column: str) -> str:
        return f"{self.how} overwrites {column} of {self.label}"


def find(tx: Transaction, target: Target, family: Family, own: Row) -> list[Overwrite]:
    found = []
    if target.scrub:
        found.append(Overwrite("`scrub`", own, target.label, {one.column for one in target.scrub}))
    for link in family.updating:
        table, how = _row(family, link.child), "`unlink`" if link.unlinked else "ON DELETE SET"
        table = table._replace(tree=list(link.only_in or table.tree))
        label = family.members[link.child].label
        found.append(Overwrite(how, table, label, set(link.overwritten), link))
    asked = [
        {"oid": one.table.oid, "columns": sorted(one.columns), "key": _acting_key(one.link)}
        for one in found
    ]
    exact = updates.overwritten(tx, asked) if asked else []
    found = [one._replace(columns=set(names)) for one, names in zip(found, exact, strict=True)]
    for one in list(found):
        for name, columns in updates.stamps(tx, one.table.tree, one.columns):
            found.append(one._replace(how=f"trigger {name}", columns=columns, is_by_a_trigger=True))
    may_stamp = target.moves_rows and not target.scrub
    for name, columns in _set_on_delete(tx, own) if may_stamp else ():
        found.append(Overwrite(f"trigger {name}", own, target.label, columns, None, True))
    return found


def require_steady_rows(
    tx: Transaction, policy: Policy, target: Target, family: Family, own: Row, done: list[Overwrite]
) -> None:
    """Refuses a policy whose own writes would change which rows it takes."""
    grouping = {one.column for one in target.newest.per} if target.newest else set()
    for one in done:
        # A scrubbed row is done with, so it matters only if it can displace the newest of a group.
        has_value = any(not each.is_null for each in target.scrub if each.column in one.columns)
        is_moved = target.newest and (has_value or one.is_by_a_trigger)
        timing = {target.column} if is_moved or not target.scrub else set()
        if target.newest and (said := one.among(own, grouping | timing)):
            raise Refused(
                f"keep_last: {said}, which decides which rows are the newest of a group, so the "
                "policy could take rows that it should keep. Group by other columns, or "
                f"{TRIGGER_CURE if one.is_by_a_trigger else 'leave that column as it is'}.",
                code=Code.BAD_KEEP_LAST,
            )
        if said := one.among(own, timing):
            raise _refusal(one, said, "`column`")
    for key, found in _read(tx, policy, family, own) if done else ():
        if target.scrub:  # The same holds here: only what it reads of other rows matters.
            found.rows = []
        for one in done:
            if said := one.read_by(found, family):
                raise _refusal(one, said, key)


def _read(tx: Transaction, policy: Policy, family: Family, own: Row) -> Iterator[tuple[str, Reads]]:
    for key, text in (("`where`", policy.where), ("`expression`", policy.expression)):
        if text and ("(" in text or not policy.scrub):
            yield key, reads.of(tx, [own], text, is_condition=key == "`where`")
    for link in family.links:
        child = family.members[link.child]
        if link.on and family.is_as_written(link):
            parent = own if link.parent == ROOT else _row(family, link.parent)
            joined = Row(child.oid, child.schema, child.name, [*child.tree, *child.heirs])
            found = reads.of(tx, [joined, parent], link.on, is_condition=True)
            yield f"the `on` of {child.label}", found


def _row(family: Family, member: int) -> Row:
    found = family.members[member]
    return Row(found.oid, found.schema, found.name, found.tree)


def _acting_key(link: Link | None) -> int | None:
    return link.key.oid if link and link.key and not link.unlinked else None


def _refusal(one: Overwrite, said: str, reader: str) -> Refused:
    key, code, cure = "scrub", Code.BAD_SCRUB, "take it out of `scrub`"
    if one.is_by_a_trigger:
        key, code, cure = "table", Code.BAD_TABLE, TRIGGER_CURE
    elif one.link and one.link.unlinked:
        key, code, cure = "unlink", Code.BAD_UNLINK, "take it out of `unlink`"
    elif one.link:
        key, code, cure = "table", Code.BAD_TABLE, "remove that action from the foreign key"
    return Refused(
        f"{key}: {said}, which {reader} reads. So the policy's own writes would change which rows "
        f"it takes. Choose the rows by a column that it does not overwrite, or {cure}.",
        code=code,
    )


def _set_on_delete(tx: Transaction, table: Row) -> Iterator[tuple[str, set[str]]]:
    """Each trigger that a delete sets off, and what it sets in other rows of the same table."""
    for one in updates.row_triggers(tx, table.tree, updated=None):
        for name, rest in _UPDATE.findall(one.source):
            if table.name in spelt([name]) and not _OWN_ROW.search(rest):
                changes = re.split(r"(?i)\bwhere\b", rest)[0]
                columns = spelt(re.findall(rf"(?:^|,)\s*{NAME}\s*=", changes))
                yield one.name, columns
                yield from updates.stamps(tx, table.tree, columns)
