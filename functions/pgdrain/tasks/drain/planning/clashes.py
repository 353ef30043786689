"""Refuses a policy that is certain to defeat another. The other one may go on running."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import psycopg

from pgdrain.config import Policy
from pgdrain.errors import Code, Refused
from pgdrain.rows import expressions, reads, sample
from pgdrain.rows.schemas import Schemas, Scope, search_path
from pgdrain.rows.table import members_of
from pgdrain.store import Database, Transaction, enclosed, literal, quoted
from pgdrain.tables import catalog, names, relations
from pgdrain.tasks.drain.planning import overwrites, preflight
from pgdrain.tasks.drain.planning.preflight import Checked

_SECONDS = 2


def check(
    tx: Transaction, policy: Policy, scope: Scope, checked: Checked, policies: dict[str, Policy]
) -> None:
    written = [one for other in policies.values() for one in [other.table, *other.child_tables]]

    @cache  # So that the number of queries does not grow with the number of policies.
    def named(*oids: int) -> list[relations.Placed]:
        return relations.among_or_above(tx, list(oids), sorted(_spellings(written)))

    for name, other in policies.items():
        if other.enabled and other != policy:
            pair = _Pair(tx, policy, scope, checked, name, other, named)
            if _may_outrun(policy, other) or pair.shares_rows_to_archive():
                pair.require_archive_filled()
            pair.require_time_kept()
            # A trigger is certain to defeat the other only under a scrub, which takes every row.
            for overwrite in checked.overwrites:
                if policy.scrub or not overwrite.is_by_a_trigger:
                    pair.require_rows_unmoved(overwrite)


def _spellings(tables: list[str]) -> set[str]:
    return {name for written in tables for _, name in names.table_spellings(written)}


def _may_outrun(policy: Policy, other: Policy) -> bool:
    """Whether it could remove rows that `other` must archive, if the two met in a table."""
    if (
        not _must_keep(other)
        or policy.scrub
        or (policy.keeps_rows and policy.partitions != "detach")
    ):
        return False
    if other.where and policy.where:
        return not _divide_the_rows(policy, other)
    # A `where` with a shorter `keep` picks rows that are not meant to reach the archive.
    return not (policy.where and policy.keep.seconds < other.keep.seconds)


def _must_keep(policy: Policy) -> bool:
    return policy.keeps_rows and not policy.scrub


def _divide_the_rows(policy: Policy, other: Policy) -> bool:
    one, another = ("".join((each.where or "").split()) for each in (policy, other))
    return bool(one and another) and one != another


@dataclass(frozen=True)
class _Pair:
    tx: Transaction
    policy: Policy
    scope: Scope
    checked: Checked
    name: str  # of the other policy
    other: Policy
    named: Callable[..., list[relations.Placed]]  # those that any policy may name, by oids

    def require_archive_filled(self) -> None:
        """Two families may share a child table without sharing a row, so that is no clash."""
        going, own = self.checked.family.going_tables, list(self.checked.tree.labels)
        for table in (*self._met(own + going, None), *self._met(own, self.other.child_tables)):
            verb = "delete" if self.policy.partitions == "rows" else self.policy.partitions
            cure = "Set `archive` here too, or give each of the two a `where` of its own."
            if self.policy.partitions == "detach":
                cure = 'Set `archive` and partitions = "drop" here, or remove one of the two.'
            if self.policy.partitions == "drop":
                cure = "Set `archive` here too, or remove one of the two."
            raise self._clash(
                f"This policy would {verb} rows of {table.label} that {self.name} must archive, "
                f"whenever it gets there first. {cure}"
            )

    def shares_rows_to_archive(self) -> bool:
        """Two `where`s that differ may still both be true of a row."""
        policy, other, target = self.policy, self.other, self.checked.target
        if policy.keeps_rows or policy.scrub or not _must_keep(other):
            return False
        if not (policy.where and other.where):
            return False
        if policy.keep.seconds < other.keep.seconds:
            return False
        both = f"{enclosed(policy.where)} AND {enclosed(other.where)}"
        query = f"SELECT FROM {target.whole} WHERE {both} LIMIT 1"
        if any(one.oid == target.oid for one in self._met([target.oid], None)):
            with suppress(*sample.SLOW_OR_FAULTY), self.tx.limited(_SECONDS):
                is_sound = not expressions.fault(self.tx, target.whole, other.where)
                return is_sound and bool(self.tx.run(query))
        return False

    def require_time_kept(self) -> None:
        """The other's `expression` may take a row's time from rows that this one deletes sooner."""
        policy, other, checked = self.policy, self.other, self.checked
        is_sooner = not policy.scrub and policy.keep.seconds < other.keep.seconds
        if not (is_sooner and "(" in (other.expression or "")):
            return
        losing = {*checked.tree.labels, *checked.family.going_tables}
        for table in (t for t in self._elsewhere(checked.target.schema) if t.oid not in losing):
            read = []
            with suppress(psycopg.ProgrammingError, Refused), self.tx.savepoint(undo=True):
                self._look_from(table.schema)
                row = reads.Row(table.oid, table.schema, table.name, [table.oid])
                read = reads.of(self.tx, [row], other.expression or "", is_condition=False).scanned
            if any(one.oid in checked.tree.labels for one in read):
                raise self._clash(
                    f"This policy would delete rows of {checked.target.label} from which "
                    f"{self.name} takes a row's time, so {self.name} would take its rows too early "
                    "or never. Keep these for at least as long, or keep that time in a column."
                )

    def require_rows_unmoved(self, overwrite: overwrites.Overwrite) -> None:
        other, is_scrub = self.other, overwrite.link is None
        if not (is_scrub or other.keep_last or other.expression or self._names_its_time(overwrite)):
            return
        tables = list(self._met(overwrite.table.tree, None))
        if is_scrub and tables and _divide_the_rows(self.policy, other):
            return
        if not tables and "(" in (other.expression or ""):  # It may read that table from another.
            tables = self._elsewhere(overwrite.table.schema)
        for table in tables:
            with suppress(Refused), self.tx.savepoint(undo=True):  # Its own run is refused then.
                self._look_from(table.schema)
                if fault := self._fault(overwrite, table):
                    break
        else:
            return
        raise self._clash(fault)

    def _fault(self, overwrite: overwrites.Overwrite, table: catalog.FoundTable) -> str | None:
        tx, other, family = self.tx, self.other, self.checked.family
        tree = [one.oid for one in members_of(tx, table.oid, "")]
        row = reads.Row(table.oid, table.schema, table.name, tree)
        said = overwrite.among(row, {names.find_column(tx, table, one).name for one in other.per})
        if said and not self._leaves_out(overwrite, row):
            return (
                f"Its {said}, by which {self.name} groups its rows. That would merge the groups, "
                f"and {self.name} would take rows that `keep_last` must keep. Leave that column as "
                f"it is, or give {self.name} a `where` that leaves out the overwritten rows."
            )
        if other.expression:
            found = reads.of(tx, [row], other.expression, is_condition=False)
            said = overwrite.read_by(found, family)
        else:
            said = overwrite.among(row, {names.find_column(tx, table, other.column or "").name})
        if not said or (overwrite.link is None and self._comes_later()):
            return None
        return (
            f"Its {said}, from which {self.name} takes a row's time, so {self.name} would take "
            "those rows too early or never. Leave that column as it is"
            + (f": {overwrites.TRIGGER_CURE}." if overwrite.is_by_a_trigger else ".")
        )

    def _leaves_out(self, overwrite: overwrites.Overwrite, row: reads.Row) -> bool:
        """Whether the other's `where` reads the column, and rejects rows with its new value."""
        tx, where = self.tx, self.other.where
        found = reads.of(tx, [row], where, is_condition=True) if where else None
        if not (where and found and overwrite.read_by(found, self.checked.family)):
            return False
        values: dict[str, str | None] = dict.fromkeys(overwrite.columns)
        scrub = self.checked.target.scrub
        values |= {one.column: one.value for one in scrub}
        new = f"{literal(json.dumps(values))}::jsonb"
        for one in (one for one in scrub if one.expression):
            value = f"(SELECT {one.new} FROM (SELECT (pgdrain_row).*) {quoted(row.name)})"
            new += f" || pg_catalog.jsonb_build_object({literal(one.column)}, {value})"
        query = (
            f"SELECT FROM (SELECT pgdrain_row FROM {quoted(row.schema, row.name)} pgdrain_row"
            " LIMIT 1000) pgdrain_some, pg_catalog.jsonb_populate_record(pgdrain_row,"
            f" {new}) {quoted(row.name)} WHERE {enclosed(where)} LIMIT 1"
        )
        with suppress(*sample.SLOW_OR_FAULTY, psycopg.IntegrityError), tx.limited(_SECONDS):
            return not tx.run(query)
        return False

    def _names_its_time(self, overwrite: overwrites.Overwrite) -> bool:
        return not overwrite.columns.isdisjoint(names.spellings(self.other.column or ""))

    def _comes_later(self) -> bool:
        """By the time that it scrubs a row, the other has taken that row if it ever would."""
        policy, other = self.policy, self.other
        is_same = (policy.column, policy.expression) == (other.column, other.expression)
        return is_same and not other.keep_last and policy.keep.seconds > other.keep.seconds

    def _met(self, oids: list[int], children: list[str] | None) -> Iterator[catalog.FoundTable]:
        """The other's own table, or else its `children`, where one is among or above these."""
        for written in [self.other.table] if children is None else children:
            spelt = _spellings([written])
            for oid, schema in (one[:2] for one in self.named(*oids) if one.name in spelt):
                table = self._find(written, schema, is_own=children is None)
                if table and table.oid == oid:
                    yield table

    def _elsewhere(self, schema: str) -> list[catalog.FoundTable]:
        """The other's own table. Under `schemas`, one stands for all that share a table."""
        other = self.other
        if other.schemas and not (self.other.covers(schema) or self.policy.schemas):
            spelt = sorted(names.spellings(other.table))
            matched = catalog.schemas_with(self.tx, relations.like(other.patterns), spelt)
            schema = matched[0][0] if matched else schema
        return list(filter(None, [self._find(other.table, schema, is_own=True)]))

    def _find(self, written: str, schema: str, *, is_own: bool) -> catalog.FoundTable | None:
        only = schema if is_own and self.other.schemas else None
        if only and not self.other.covers(only):
            return None
        with suppress(Refused), self.tx.savepoint(undo=True):
            self._look_from(schema)
            return names.find_table(self.tx, written, schema=only)
        return None

    def _look_from(self, schema: str) -> None:
        first = schema if self.other.covers(schema) else None
        self.tx.set(search_path=search_path(self.scope.search_path, first))

    def _clash(self, text: str) -> Refused:
        return Refused(f"It clashes with the policy {self.name}. {text}", code=Code.POLICIES_CLASH)


def require_none(
    db: Database, policy: Policy, scope: Scope, others: dict[str, Policy], seconds: float
) -> None:
    """What cannot be checked now, or within `seconds`, is left to the policy's next run."""
    stop_at = time.monotonic() + seconds

    def look(own: Scope) -> None:
        with suppress(psycopg.Error), db.transaction(read_only=True, **own.settings()) as tx:
            check(tx, policy, own, preflight.check(tx, policy, own), others)

    try:
        for _, error in Schemas(db, policy).each(scope, look):
            if error and error.code == Code.POLICIES_CLASH:
                raise error
            if time.monotonic() > stop_at:
                break
    except Refused as refusal:
        if refusal.code == Code.POLICIES_CLASH:
            raise
