"""The SQL that finds one step's rows in one place by one way, and that changes them.

It has no value of the person's, so none reaches the server's log. They stay in erasure_parents.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pgdrain.archive.stage import LINE
from pgdrain.rows import overwriting
from pgdrain.rows.family import Link, joins
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.target import Scrubbed
from pgdrain.store import listed, literal, quoted
from pgdrain.tasks.erase.search import Obstacle, Purpose, Search, notes, owners
from pgdrain.tasks.erase.tree import PERSON, Fate, Place, Step, Way

_NOTED = "pgdrain_noted"


@dataclass
class Statements:
    search: Search
    purpose: Purpose
    step: Step
    way: Way
    place: Place
    exempt: str | None

    def find(self, parents: Sequence[int], pages: range | None, most: int) -> str:
        """For the `tableoid`, `ctid`, request and parent of each row that may be a person's."""
        scope, alias = [], self.step.alias
        if pages is not None:
            scope = [f"ctid >= '({pages.start},0)' AND ctid < '({pages.stop},0)'"]
        # OFFSET 0 keeps Postgres from reading all of a parent's rows for each range of pages.
        rows = self._rows(scope, "", " OFFSET 0" * bool(scope))
        return (
            f"SELECT {alias}.pgdrain_relid::bigint, {alias}.ctid::text, pgdrain_request, pgdrain_id"
            f" FROM {rows}, {self._parents(_each(parents))} WHERE {self._match} LIMIT {most}"
        )

    def sample(self, clause: str) -> str:
        """For the number of each request's rows in a TABLESAMPLE."""
        rows = f"(SELECT tableoid, ctid, * FROM {self.place.name} {clause} OFFSET 0)"
        alias = self.step.alias
        return (
            f"SELECT pgdrain_request, count(DISTINCT ({alias}.tableoid, {alias}.ctid))"
            f" FROM {rows} {alias}, {self._parents(None)} WHERE {self._match} GROUP BY 1"
        )

    def judge_all(self, parents: Sequence[int]) -> str:
        """For a `Found` of each of the person's rows in a small place. It may also act."""
        return self._judge([], self._parents(_each(parents)))

    def judge(self, rows: Sequence[tuple[int, str, int]]) -> str:
        """The same for rows that `find` gave. Each is tested again, against its own parents."""
        parents = defaultdict(list)
        for relid, tid, parent in rows:
            parents[f"{relid}{tid}"].append(parent)
        own = f"{literal(json.dumps(parents))}::jsonb -> ({self._identity})"
        given = f"(SELECT value::bigint FROM pg_catalog.jsonb_array_elements({own})) given (given)"
        # If Postgres could see how many ctids there are, it might read the whole table instead.
        at_ctids = f"ctid = ANY ((SELECT {literal([tid for _, tid, _ in rows])}::tid[])::tid[])"
        in_tables = f"{self._relid} = ANY ({literal(sorted({row[0] for row in rows}))}::oid[])"
        return self._judge([at_ctids, in_tables], f"LATERAL {self._parents(given)}")

    @property
    def notes_parents(self) -> bool:
        return self._to_note is not None

    def _judge(self, scope: list[str], parents: str) -> str:
        tree, alias = self.search.tree, self.step.alias
        moved = () if self._went_with_parent else owners.has_moved(tree, self.step, self.way)
        scope, match = [*scope, *(f"NOT ({one})" for one in moved)], self._match
        if self.step.name == PERSON and self.place.has is not None:
            match += f" AND NOT {owners.is_a_predecessor(tree)}"
        found = (
            f"SELECT {alias}.pgdrain_relid, {alias}.ctid AS pgdrain_tid, pgdrain_request,"
            f" {self._identity} AS pgdrain_row, {self._obstacle} AS pgdrain_obstacle,"
            f" {self._to_note or 'NULL'} AS pgdrain_note, {alias}.pgdrain_is_undone"
            f" FROM {self._rows(scope, self._facts)}, {parents} WHERE {match}"
        )
        parts = [
            owners.asked(tree, self.search.requests),
            f"pgdrain_found AS MATERIALIZED ({found})",
        ]
        if self.notes_parents:
            parts.append(f"{_NOTED} AS ({self._noting})")
        done, told = "false", "true" if self.purpose.shows else "pgdrain_is_undone"
        if self.purpose.acts and self.can_change:
            parts.append(f"pgdrain_done AS ({self._act})")
            done = (
                "(pgdrain_relid, pgdrain_tid) IN (SELECT relid, tid FROM pgdrain_done WHERE took)"
            )
        return (
            f"WITH {listed(parts)} SELECT DISTINCT ON (1, 2) pgdrain_request AS request,"
            f" pgdrain_row AS row, pgdrain_obstacle AS obstacle, {done} AS is_done,"
            f" {self._shown} AS shown FROM pgdrain_found WHERE {told} ORDER BY 1, 2, 3"
        )

    @cached_property
    def new_values(self) -> list[Scrubbed]:
        return list(new_values(self.step, self.place))

    @property
    def can_change(self) -> bool:
        return self.step.fate is Fate.DELETED or bool(self.new_values)

    @property
    def is_needed(self) -> bool:
        """A row may lead on to others, even where the step has nothing to change in it."""
        return self.can_change or self.notes_parents

    # The two sides of the join

    @cached_property
    def _link(self) -> Link:
        return self.way.link if self.place.has is None else self.way.link.anywhere

    @property
    def _parent(self) -> str:
        return joins.aliases(self._link, "pgdrain_parent", self.step.alias)[0]

    @property
    def _match(self) -> str:
        return joins.match(self._link, self._parent, self.step.alias)

    @property
    def _relid(self) -> str:
        return "tableoid" if self.place.has is None else "pgdrain_table"

    def _rows(self, scope: list[str], more: str, fence: str = "") -> str:
        """A FROM item with all of the table's columns. One that the place lacks is NULL."""
        step, place, alias = self.step, self.place, self.step.alias
        source = place.name
        if place.has is not None:
            columns = [
                f"{quoted(name) if name in place.has else 'NULL'}::{one.bare} {one.collation}"
                f" AS {quoted(name)}"
                for name, one in step.columns.items()
            ]
            columns += map(quoted, [*(place.afters or {}).values(), *place.strays])
            columns += [LINE] * bool(place.archive)
            own = f"tableoid AS pgdrain_table, {step.table.oid}::oid AS tableoid, ctid"
            source = f"(SELECT {own}, {listed(columns)} FROM {place.name})"
        if self.new_values and not self._takes_done_rows:
            scope = [*scope, f"({overwriting.is_undone(self.new_values, alias)})"]
        own = "tableoid, ctid, " * (place.has is None)
        return (
            f"(SELECT {self._relid} AS pgdrain_relid, {own}*{more} FROM {source} {alias}"
            f" WHERE {' AND '.join(scope) or 'true'}{fence}) {alias}"
        )

    @property
    def _takes_done_rows(self) -> bool:
        """Other rows may hang from one that needs no change itself."""
        return self.purpose.shows or (self.notes_parents and not self.purpose.acts)

    @property
    def _went_with_parent(self) -> bool:
        """Then the parent in its own archive is the right one, whoever has that key elsewhere."""
        archive = self.place.archive
        return bool(archive and self.way.link.key and archive.went_by == self.way.reads)

    def _parents(self, ids: str | None) -> str:
        """`ids` is a FROM item with the column `given`. Without it, this gives all parents."""
        step = self.search.tree.step(self.way.parent)
        noted = f"pgdrain.erasure_parents noted WHERE step = {literal(self.way.parent)}"
        if ids is None:
            noted += f" AND request_id = ANY ({literal(self.search.requests)}::bigint[])"
        else:
            one = f"LATERAL (SELECT * FROM {noted} AND id = given OFFSET 0) noted"
            noted = f"{ids}, {one} WHERE true"
        if self.place.archive and self._went_with_parent:
            noted += f" AND noted.row ->> '{notes.FOLDER}' = {literal(self.place.archive.folder)}"
        elif step.name == PERSON:
            noted += f" AND NOT {owners.has_a_successor(step, self.place)}"
        columns = [owners.noted(step, name) for name in sorted({*step.referred_to, *step.key})]
        columns += ["(noted.row ->> 'tableoid')::oid AS tableoid"] * self._needs_partition
        return (
            f"(SELECT id AS pgdrain_id, request_id AS pgdrain_request, {listed(columns)}"
            f" FROM {noted} OFFSET 0) {self._parent}"
        )

    @property
    def _needs_partition(self) -> bool:
        return bool(self._link.key and self._link.key.only_referenced)

    # What is told of each row

    @property
    def _identity(self) -> str:
        alias = self.step.alias
        if self.place.archive:
            return f"{alias}.{LINE}::text"
        return f"{alias}.pgdrain_relid::text || {alias}.ctid::text"

    @property
    def _facts(self) -> str:
        """More columns of `_rows`, where the parent's names cannot get in the way."""
        step, tests = self.step, list[tuple[str | None, Obstacle]]()
        tests.append((self.exempt, Obstacle.EXEMPT))
        tests.append((owners.is_shared(self.search.tree, step), Obstacle.SHARED))
        if self.purpose.acts and self.place.has is None:
            tests.append((" OR ".join(map(self._refers_to_it, step.referrers)), Obstacle.LATER))
        cases = "".join(f" WHEN {test} THEN '{obstacle}'" for test, obstacle in tests if test)
        facts = [
            f"CASE{cases} END AS pgdrain_obstacle" if cases else "NULL::text AS pgdrain_obstacle"
        ]
        is_undone = overwriting.is_undone(self.new_values, step.alias) or literal(self.can_change)
        facts.append(f"({is_undone}) AS pgdrain_is_undone")
        for n, (scrub, _) in enumerate(self._scrubs_before):
            undone = overwriting.is_undone(list(new_values(scrub, self.place)), step.alias)
            facts.append(f"({undone or 'false'}) AS pgdrain_undone_{n}")
        return "".join(f", {one}" for one in facts)

    def _refers_to_it(self, referrer: tuple[Member, Link]) -> str:
        """A cascade would take rows that nobody has judged or counted."""
        (table, link), alias, child = referrer, self.step.alias, "pgdrain_child"
        is_another = f"({child}.tableoid, {child}.ctid) <> ({alias}.tableoid, {alias}.ctid)"
        fence = " OFFSET 0" if link.key and link.key.indexed else ""
        where = f"{joins.match(link, alias, child)} AND {is_another}{fence}"
        return f"EXISTS (SELECT FROM {quoted(table.schema, table.name)} {child} WHERE {where})"

    @cached_property
    def _scrubs_before(self) -> list[tuple[Step, Way]]:
        """A row that lost its link before it was scrubbed could never be found again."""
        if not (self.purpose.acts and self.step.fate is Fate.UNLINKED):
            return []
        scrubs = (
            s for s in self.search.tree.of_table(self.step.table.oid) if s.fate is Fate.SCRUBBED
        )
        ways = ((step, way) for step in scrubs for way in self.place.ways(step))
        return [(s, way) for s, way in ways if way.parent == self.way.parent and not way.is_by_key]

    @property
    def _obstacle(self) -> str:
        alias, waits = self.step.alias, []
        for n, (_, way) in enumerate(self._scrubs_before):
            parent = joins.aliases(way.link, self._parent, alias)[0]
            same = joins.match(way.link.anywhere, parent, alias)
            if parent != self._parent:
                same = f"EXISTS (SELECT FROM (SELECT {self._parent}.*) {parent} WHERE {same})"
            waits.append(f"{alias}.pgdrain_undone_{n} AND {same}")
        later = f"CASE WHEN {' OR '.join(waits) or 'false'} THEN '{Obstacle.LATER}' END"
        return f"coalesce({alias}.pgdrain_obstacle, {later})"

    @cached_property
    def _to_note(self) -> str | None:
        return notes.value(self.step, self.way, self.place, self.search.notes_keys)

    @property
    def _noting(self) -> str:
        name = notes.name(self.step, self.way, self.place)
        digest = "left(encode(sha256(textsend(pgdrain_note::text)), 'hex'), 32)::uuid"
        return (
            "INSERT INTO pgdrain.erasure_parents (request_id, step, digest, row)"
            f" SELECT pgdrain_request, {literal(name)}, {digest}, pgdrain_note FROM pgdrain_found"
            f" WHERE pgdrain_obstacle IS DISTINCT FROM '{Obstacle.SHARED}' ON CONFLICT DO NOTHING"
        )

    @property
    def _shown(self) -> str:
        if not self.purpose.shows:
            return "NULL"
        there = "pgdrain_shown.ctid = pgdrain_tid AND pgdrain_shown.tableoid = pgdrain_relid"
        row = f"pg_catalog.to_jsonb(pgdrain_shown.*) - '{LINE}'"
        return f"(SELECT ({row})::text FROM {self.place.name} pgdrain_shown WHERE {there})"

    @property
    def _act(self) -> str:
        """A row that has been updated since the statement began has another ctid, and is left."""
        alias, target = self.step.alias, f"{self.place.name} {self.step.alias}"
        free = (
            "(SELECT pgdrain_relid, pgdrain_tid FROM pgdrain_found GROUP BY 1, 2"
            " HAVING count(pgdrain_obstacle) = 0) pgdrain_free"
        )
        where = f"{alias}.ctid = pgdrain_tid AND {alias}.tableoid = pgdrain_relid"
        returning = "RETURNING pgdrain_relid AS relid, pgdrain_tid AS tid"
        if self.step.fate is Fate.DELETED:
            return f"DELETE FROM {target} USING {free} WHERE {where} {returning}, true AS took"
        return (
            f"UPDATE {target} SET {overwriting.assignments(self.new_values, alias)} FROM {free}"
            f" WHERE {where} {returning},"
            f" NOT ({overwriting.is_undone(self.new_values, alias)}) AS took"
        )


def _each(ids: Sequence[int]) -> str:
    """Postgres can tell from an array how many there are, and so chooses the right join."""
    return f"pg_catalog.unnest({literal(list(ids))}::bigint[]) given"


def new_values(step: Step, place: Place) -> Iterator[Scrubbed]:
    """A copy or a file also loses what may follow from those, and what cannot be computed there."""
    if place.has is None:
        yield from step.new_values
        return
    yield from (one for one in step.derived if one.column in place.has)
    blank = list(place.strays) if step.fate is Fate.SCRUBBED else []
    for one in (one for one in step.new_values if one.column in place.has):
        if place.afters is None and place.has.issuperset(one.reads):
            yield one
        else:
            blank += filter(None, [one.column, (place.afters or {}).get(one.column)])
    yield from (Scrubbed(name, "text", None) for name in blank)
