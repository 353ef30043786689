"""What a subject reaches, as steps. Each does one thing to the person's rows of one table."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple

from pgdrain.rows.family import Effect, Link, mentioned
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.target import Scrubbed
from pgdrain.store import quoted
from pgdrain.tables.catalog import FoundColumn
from pgdrain.tables.trigger_sources import Change

PERSON = "person"  # the name of the step for the subject's own table
_CUT = " by a cut link"


class Fate(StrEnum):
    """`plan --json` and the counts show these words."""

    DELETED = auto()
    SCRUBBED = auto()
    UNLINKED = auto()


class Way(NamedTuple):
    """From the person's rows of one step to those of another."""

    parent: str  # the name under which those parents are noted
    link: Link
    reads: tuple[str, ...]  # the child's columns
    of_parent: tuple[str, ...]  # the same of the parent
    equal: tuple[tuple[str, str], ...] = ()  # columns of the child and the parent that it compares
    is_by_key: bool = False  # It leads from a noted row to another form of the same row.

    @property
    def name(self) -> str:
        return f"{self.parent}: {self.link.on or ', '.join(self.reads)}"


@dataclass(eq=False)
class Step:
    name: str  # It stays the same for as long as the config does.
    table: Member
    fate: Fate
    columns: dict[str, FoundColumn]
    key: tuple[str, ...]  # Empty if the table has none that is never NULL.
    ways: list[Way] = field(default_factory=list)
    new_values: tuple[Scrubbed, ...] = ()
    derived: tuple[Scrubbed, ...] = ()  # the columns that follow from those, each with a blank
    may_be_shared: bool = False
    # For the tables below it: the columns that their ways read, and the keys that keep a row.
    referred_to: set[str] = field(default_factory=set)
    referrers: list[tuple[Member, Link]] = field(default_factory=list)

    @property
    def alias(self) -> str:
        return quoted(self.table.name)

    @property
    def overwritten(self) -> list[str]:
        return [one.column for one in self.new_values]

    @property
    def change(self) -> Change:
        verb = "DELETE" if self.fate is Fate.DELETED else "UPDATE"
        return Change(self.table.oid, verb, tuple(self.overwritten))

    @property
    def sets_off_triggers(self) -> bool:
        table = self.table
        return table.reacts_to_delete if self.fate is Fate.DELETED else table.reacts_to_update

    @property
    def is_personal(self) -> bool:
        """A link to another row that goes says nothing of the person."""
        return self.fate is not Fate.UNLINKED or any(way.parent == PERSON for way in self.ways)

    @property
    def cut_name(self) -> str:
        """For rows that are the person's only by a link which a policy has cut and archived."""
        return self.name + _CUT

    def by_key(self, parent: str, more: str = "") -> list[Way]:
        same = [f"{self.alias}.{name} = pgdrain_parent.{name}" for name in map(quoted, self.key)]
        on, names = " AND ".join(same) + more, ("pgdrain_parent", self.table.name)
        link = Link(self.table.oid, self.table.oid, Effect.DELETED, on=on, names=names)
        equal = tuple((name, name) for name in self.key)
        return [
            Way(parent, link, tuple(mentioned(self.columns, on)), self.key, equal, True)
        ] * bool(same)

    @cached_property
    def ways_to_rows(self) -> list[Way]:
        """A row whose link has been set again since it was cut is no longer the person's."""
        if self.name == PERSON or self.fate is Fate.UNLINKED:
            return self.ways
        read = dict.fromkeys(name for way in self.ways for name in way.reads)
        is_cut = " OR ".join(f"{self.alias}.{quoted(name)} IS NULL" for name in read) or "false"
        return self.ways + self.by_key(self.cut_name, f" AND ({is_cut})")

    @cached_property
    def ways_to_changes(self) -> list[Way]:
        """To the values that a policy overwrote, which are kept with little more than a key."""
        return self.ways if self.name == PERSON else self.ways + self.by_key(self.name)


class Archived(NamedTuple):
    """Of a place that is part of a file."""

    folder: str  # its name
    started_at: str
    is_own: bool  # This database may rewrite it.
    went_by: tuple[str, ...]  # the columns of the one key by which its rows went with their parents


class Place(NamedTuple):
    """Where rows of a step's table lie: that table, a copy of it, or part of an archive's file."""

    name: str  # as SQL
    label: str
    oid: int
    has: frozenset[str] | None = None  # of the table's columns. None for the table itself.
    afters: dict[str, str] | None = None  # only if it has changes. See `Shape.afters`.
    strays: tuple[str, ...] = ()  # archived columns that the table no longer has
    archive: Archived | None = None

    def ways(self, step: Step) -> list[Way]:
        ways = step.ways_to_rows if self.afters is None else step.ways_to_changes
        return [way for way in ways if self.has is None or self.has.issuperset(way.reads)]


@dataclass
class Tree:
    steps: list[Step]  # in the order in which an erasure takes them
    copies: dict[int, list[Place]]  # by the oid of a step's table
    ignored: tuple[str, ...] = ()  # as the config has them
    ignored_oids: set[int] = field(default_factory=set)
    added_later: set[tuple[int, str]] = field(default_factory=set)
    created: str | None = None  # the column for the time at which a person's row was created

    @cached_property
    def root(self) -> Step:
        return self.step(PERSON)

    @property
    def from_the_top(self) -> list[Step]:
        return [self.root, *(one for one in reversed(self.steps) if one is not self.root)]

    def step(self, name: str) -> Step:
        """The one whose rows are noted under this name."""
        return self._by_name[name.removesuffix(_CUT)]

    def places(self, step: Step) -> list[Place]:
        """The table comes first, because rows move from it to its copies."""
        own = step.table
        return [
            Place(quoted(own.schema, own.name), own.label, own.oid),
            *self.copies.get(own.oid, []),
        ]

    def of_table(self, oid: int) -> list[Step]:
        return [one for one in self.steps if oid == one.table.oid or oid in one.table.heirs]

    @cached_property
    def oids(self) -> list[int]:
        return sorted({place.oid for one in self.steps for place in self.places(one)})

    @cached_property
    def named(self) -> set[int]:
        """The tables for which the subject says what becomes of their rows."""
        return {*self.oids, *self.ignored_oids}

    @cached_property
    def _by_name(self) -> dict[str, Step]:
        return {one.name: one for one in self.steps}
