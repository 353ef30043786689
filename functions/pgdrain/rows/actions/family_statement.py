"""The one statement that deletes families, and the queries that look at them first."""

from collections import defaultdict

from pgdrain.control.batches import SHARED_CHILD
from pgdrain.control.tally import OWN, UNLINKED
from pgdrain.rows.actions import refills, sharing
from pgdrain.rows.actions.sinks import Sink, Taken
from pgdrain.rows.family import ROOT, Effect, Link, checks, joins, parents_first
from pgdrain.rows.family.search import Closure
from pgdrain.rows.shapes import Change
from pgdrain.rows.table import Table
from pgdrain.store import listed, literal, quoted

_ROOTS = "pgdrain_0"


class FamilyStatement:
    def __init__(self, table: Table, sink: Sink | None = None) -> None:
        self._table, family, self._sink = table, table.family, sink
        self._changes = table.changes if sink else ()
        self._for_the_sink: list[str] = []  # the last WITH queries
        self._deleted: list[tuple[int, str]] = []  # each DELETE's member and name
        self._family, self._unlinks = family, family.with_effect(Effect.UNLINKED)
        passed = checks.passed_through(family)
        self._links = [one for one in family.links if one.effect is Effect.DELETED or one in passed]
        self._listed = list(dict.fromkeys(one.child for one in family.with_effect(Effect.DELETED)))
        self._steps: list[tuple[str | None, str]] = []  # what each counts as, and its SQL
        self._going: dict[int, list[str]] = defaultdict(list)  # FROM items, by member
        self._may_share = bool(sharing.links(table))
        may_skip = any(family.members[one].may_skip_delete for one in self._listed)
        # A DELETE for each link is quickest. Where that cannot do, the rows are searched first.
        self._order = None if passed or may_skip else parents_first(self._links)

    def whole(self, delete: str, most: int | None) -> str:
        self._going[ROOT].append(_ROOTS)
        self._deleted.append((ROOT, _ROOTS))
        found = None
        if self._order is None:
            found = Closure(self._family, self._links)
            self._delete_found(found)
        for member in self._order or []:
            self._delete_by_links(member)
        searches = [found.from_roots(_ROOTS)] if found else []
        roots = f"{delete} RETURNING {self._columns(ROOT)}"
        return self._with(roots, searches, self._count(found, most))

    def part(self, condition: str, which: str, most: int) -> str:
        family, found = (
            Closure(self._family, self._links, f"pgdrain_{n}") for n in ("all", "part")
        )
        first = f"(SELECT * {self._listed_in(family)} {which})"
        self._delete_found(found)
        searches = [family.from_roots(_ROOTS), found.from_rows(first)]
        return self._with(self._read(condition), searches, self._count(found, most))

    def size(self, condition: str, most: int) -> str:
        """A query for how many listed rows a family has, which stops counting at `most`."""
        found = Closure(self._family, self._links)
        count = f"SELECT count(*) FROM (SELECT {self._listed_in(found)} LIMIT {most}) met"
        return self._with(self._read(condition), [found.from_roots(_ROOTS)], count)

    def why_shared(self, condition: str) -> str:
        """A query for why a child of this family must stay, which gives NULL if none must."""
        found = Closure(self._family, self._links)
        reason = sharing.reason(self._table, f"TABLE {found.name}", _ROOTS)
        return self._with(self._read(condition), [found.from_roots(_ROOTS)], f"SELECT {reason}")

    def _read(self, condition: str) -> str:
        return self._table.select(self._columns(ROOT), self._table.expired(condition))

    def _with(self, roots: str, searches: list[str], last: str) -> str:
        steps = [f"pgdrain_{n} AS ({text})" for n, (_, text) in enumerate(self._steps, 1)]
        rest = "".join(f",\n{one}" for one in [*searches, *steps, *self._for_the_sink])
        return f"WITH {'RECURSIVE ' if searches else ''}{_ROOTS} AS ({roots}){rest}\n{last}"

    def _delete_by_links(self, member: int) -> None:
        for link in self._links:
            if link.child == member:
                rows = joins.refers_to(self._family, link, self._rows(link.parent))
                self._going[member].append(self._delete(member, rows, self._columns(member)))

    def _delete_found(self, found: Closure) -> None:
        cut = [link for change in self._changes for link in change.links]
        later = [*self._unlinks, *cut, *self._family.refillable]
        for member in dict.fromkeys(link.child for link in self._links):
            self._going[member].append(found.rows(member, later, place=True))
            if member in self._listed:
                self._delete(member, found.has(member), "*" if self._sink else "1")

    def _delete(self, member: int, rows: str, returned: str) -> str:
        label, source = self._family.members[member].label, joins.source(self._family, member)
        self._steps.append((label, f"DELETE FROM {source} WHERE {rows} RETURNING {returned}"))
        self._deleted.append((member, name := f"pgdrain_{len(self._steps)}"))
        return name

    def _unlink(self, member: int, links: list[Link]) -> None:
        """All links of a table go together, for a statement can change each row only once."""
        family, name = self._family, joins.alias(self._family, member)
        changes = []
        for column in dict.fromkeys(column for link in links for column in link.unlinked):
            own, cut = [link for link in links if column in link.unlinked], quoted(column)
            kept = f"CASE WHEN {self._any_of(own, True)} THEN NULL ELSE {name}.{cut} END"
            changes.append(f"{cut} = {'NULL' if own == links else kept}")
        update = f"UPDATE {joins.source(family, member)} SET {', '.join(changes)}"
        update += f" WHERE {self._cut_by(links)}"
        going = self._going[member]
        self._steps.append((UNLINKED, f"{update}{_among(name, going, 'NOT IN')} RETURNING 1"))
        if going and member not in self._listed:
            # A cascade will take these rows, but Postgres may check their key before that.
            self._steps.append((None, f"{update}{_among(name, going, 'IN')}"))

    def _any_of(self, links: list[Link], one_by_one: bool) -> str:
        return " OR ".join(
            joins.refers_to(self._family, link, self._rows(link.parent), one_by_one=one_by_one)
            for link in links
        )

    def _cut_by(self, links: list[Link]) -> str:
        """True for the rows that refer by these links to one that goes, and are no roots."""
        name, roots = joins.alias(self._family, links[0].child), self._going[ROOT]
        others = _among(name, roots * links[0].is_from_own, "NOT IN")
        return f"({self._any_of(links, False)}){others}"

    def _before_the_cut(self, change: Change, cut: dict[Link, dict[str, str]]) -> str:
        """A query for the links as they were, and for what `unlink` or their key makes of them."""
        member = change.links[0].child
        name = joins.alias(self._family, member)
        values = [f"{name}.{quoted(one.name)}" for one in change.shape.columns]
        for column, after in change.shape.afters.items():
            kind = self._family.members[member].columns[column]
            cases = "".join(
                f" WHEN {self._any_of([link], True) if len(cut) > 1 else 'true'}"
                f" THEN ({new[column]})::{kind}"
                for link, new in cut.items()
                if column in new
            )
            kept = f"{name}.{quoted(column)}"
            value = f"CASE{cases} ELSE {kept} END" if cases else kept
            values.append(f"{value} AS {quoted(after.name)}")
        return (
            f"SELECT {listed(values)} FROM {joins.source(self._family, member)}"
            f" WHERE {self._cut_by(list(cut))}{_among(name, self._going[member], 'NOT IN')}"
        )

    def _count(self, found: Closure | None, most: int | None) -> str:
        """Adds the unlinking steps, and returns the query that runs and counts every step."""
        unlinks = [link for link in self._unlinks if self._going[link.parent]]
        for member in dict.fromkeys(link.child for link in unlinks):
            self._unlink(member, [link for link in unlinks if link.child == member])
        labels = [OWN if self._going[ROOT] else None, *(label for label, _ in self._steps)]
        rows = " UNION ALL ".join(
            f"SELECT {literal(label)}::text FROM pgdrain_{n}"
            for n, label in enumerate(labels)
            if label
        )
        counts, gate = "pg_catalog.jsonb_object_agg(name, n)", ""
        if most is not None:
            # The steps run as their rows are read, so the LIMIT ends a huge family early.
            rows, meant = f"{rows} LIMIT {most + 1}", "NULL"
            if found:
                met = f"SELECT {self._listed_in(found)} LIMIT {most + 1}"
                meant = f"(SELECT count(*) FROM ({met}) met)"
                gate = f" WHERE (SELECT pgdrain.at_most({meant}, {most}))"
            counts = self._checked(f"pgdrain.tally({counts}, {most}, {meant})")
        each = f"SELECT name, count(*) AS n FROM ({rows}) changed (name){gate} GROUP BY name"
        query = f"SELECT {counts} FROM ({each}) counts"
        return self._ending(self._sink, query) if self._sink else query

    def _checked(self, counts: str) -> str:
        """Adds what needs every row that went. It comes last, so that a huge family ends early."""
        going = [(member, rows) for member, some in self._going.items() for rows in some]
        if self._may_share:
            each = (
                f"SELECT {member}::oid, tableoid, ctid FROM {rows} gone" for member, rows in going
            )
            reason = sharing.reason(self._table, " UNION ALL ".join(each), _ROOTS)
            counts = f"pgdrain.unless({counts}, {reason}, '{SHARED_CHILD}')"
        for link in self._family.refillable:
            if self._going[link.parent]:
                kept = refills.remember(self._family, link, self._rows(link.parent))
                counts = f"pgdrain.unless({counts}, CASE WHEN {kept} IS NULL THEN '' END)"
        return counts

    def _ending(self, sink: Sink, counts: str) -> str:
        taken = [Taken(member, self._table.shapes[member], name) for member, name in self._deleted]
        for n, change in enumerate(self._changes):
            each = zip(change.links, change.values, strict=True)
            if cut := {link: new for link, new in each if self._going[link.parent]}:
                name = f"pgdrain_cut_{n}"
                self._for_the_sink.append(f"{name} AS ({self._before_the_cut(change, cut)})")
                taken.append(Taken(change.links[0].child, change.shape, name))
        steps, last = sink.ending(self._table, taken, counts)
        self._for_the_sink += steps
        return last

    def _listed_in(self, found: Closure) -> str:
        oids = ",".join(map(str, self._listed))
        return f"FROM {found.name} WHERE member = ANY ('{{{oids}}}'::oid[])"

    def _rows(self, member: int) -> str:
        first, *more = self._going[member]
        return (
            f"({' UNION ALL '.join(f'TABLE {one}' for one in [first, *more])})" if more else first
        )

    def _columns(self, member: int) -> str:
        """What later steps need of a member's rows."""
        if self._sink:
            return "tableoid, ctid, *"
        if not self._family.links:
            return "1"
        is_updated = any(
            one.is_from_own if member == ROOT else one.child == member for one in self._unlinks
        )
        links = [*self._links, *self._unlinks]
        return joins.columns(self._family, member, links, place=is_updated or self._may_share)


def _among(name: str, sources: list[str], word: str) -> str:
    """Further conditions, that a row is IN or NOT IN each of these FROM items."""
    one = " AND ({0}.tableoid, {0}.ctid) {1} (SELECT tableoid, ctid FROM {2} gone)"
    return "".join(one.format(name, word, rows) for rows in sources)
