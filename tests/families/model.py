"""What a run may and must do to a schema's rows. Plain Python, with none of pgdrain's code.

A row is a pair of its table and its id, and a root is a row of the policy's table. A run may take
families in any order, alone or together. So the model finds the fewest roots that can go and the
most, and then says what must be left once it is told which of them went.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

ROOT = "t"
ACTIONS = ("no action", "no action deferrable initially deferred", "restrict", "cascade")
REWRITES = ("set null", "set default")
JOINS = ("own join", "foreign join")  # The second is named only by a policy that does not run.
LARGE_BATCH = 5000
# Each table has a row 0, which never goes and is never held. It is the default of every key.
SPARE = 0


@dataclass(frozen=True)
class Key:
    """A foreign key, or an `on`."""

    name: str
    child: str
    parent: str
    action: str
    referenced: tuple = ("id",)
    nullable: bool = True
    indexed: bool = True

    @property
    def columns(self):
        return (f"{self.name}_shop", self.name)[-len(self.referenced) :]


@dataclass(frozen=True)
class Trigger:
    """On an event in `parent`, it writes the rows of `child` whose column `name` has the id."""

    name: str
    child: str
    parent: str
    timing: str
    event: str
    verb: str


@dataclass(frozen=True)
class Hold:
    table: str
    column: str
    values: list
    only: bool


@dataclass
class Policy:
    table: str
    listed: list = field(default_factory=list)
    joins: list = field(default_factory=list)
    unlink: list = field(default_factory=list)  # keys, whose last column the policy names
    allow_shared: list = field(default_factory=list)
    allow_self_cascade: bool = False
    scrubs: bool = False

    def effect(self, key):
        """What becomes of a row that refers by this key to one that goes."""
        if key.action in JOINS:
            return "deleted" if key in self.joins else "nothing"
        if key in self.unlink:
            return "unlinked"
        if key.action in REWRITES:
            return "rewritten"
        if key.child in self.listed:
            return "deleted"
        return "cascaded" if key.action == "cascade" else "blocks"

    def takes(self, key):
        is_spared = key.child == self.table and not self.allow_self_cascade
        return not is_spared and self.effect(key) in ("deleted", "cascaded")

    def going(self, keys, start=None):
        """The tables that a delete reaches."""
        return reached(
            [start or self.table],
            lambda table: [key.child for key in keys if key.parent == table and self.takes(key)],
        )


@dataclass
class Case:
    tables: list
    keys: list
    policy: Policy
    triggers: list = field(default_factory=list)
    layouts: dict = field(default_factory=dict)  # Rows with odd ids are in such a table's 2nd part.
    rows: dict = field(default_factory=dict)  # each row's values, by column
    holds: list = field(default_factory=list)
    walk: str = "pages"
    batch_rows: int = LARGE_BATCH
    split_families: bool = False
    workers: int = 1

    @property
    def policies(self):
        foreign = [key for key in self.keys if key.action == "foreign join"]
        others = (
            Policy(key.parent, [key.child], [key], allow_self_cascade=True) for key in foreign
        )
        return [self.policy, *others]

    def is_partial(self, key):
        """Whether the second part of the child's table lacks this foreign key."""
        has_gaps = self.layouts.get(key.child) in ("keyless partition", "inheritance child")
        is_followed = self.policy.effect(key) == "deleted" and key.action not in JOINS
        return has_gaps and is_followed and key.parent in self.policy.going(self.keys)

    def cascades_back(self):
        going = self.policy.going(self.keys)
        back = [key for key in self.keys if key.child == ROOT and key.parent in going]
        return not self.policy.scrubs and "cascaded" in map(self.policy.effect, back)

    def refusals(self):
        policy, going = self.policy, self.policy.going(self.keys)
        found = {
            "unrelated child": set(policy.listed) - going,
            "unrelated unlink": any(key.parent not in going for key in policy.unlink),
            "required unlink": not all(key.nullable for key in policy.unlink),
            "cascade into the root": self.cascades_back() and not policy.allow_self_cascade,
        }
        return [why for why, holds in found.items() if holds]


@dataclass
class Writes:
    """All that happens when pgdrain takes some rows."""

    taken: set = field(default_factory=set)  # by the policy, and by its cascades
    shot: set = field(default_factory=set)  # deleted by triggers, and by their cascades
    updated: dict = field(default_factory=lambda: defaultdict(dict))  # each row's new values
    indirect: set = field(default_factory=set)  # deleted or updated because of a trigger
    fired: set = field(default_factory=set)  # (trigger, the row that it writes, the row it is on)
    referrers: set = field(default_factory=set)  # (key, row), which must not outlive the parent

    @property
    def deleted(self):
        return self.taken | self.shot

    @property
    def changed(self):
        return self.deleted | self.updated.keys()


def reached(starts, step):
    """The starts, and all that steps lead to."""
    found, waiting = set(starts), list(starts)
    while waiting:
        new = set(step(waiting.pop())) - found
        found |= new
        waiting += new
    return found


class Model:
    def __init__(self, case):
        self.case, self.policy = case, case.policy
        self.referrers, self.parents, self.targets = (defaultdict(list) for _ in range(3))
        for key in case.keys:
            for row, parent in self.pairs(key, key.columns, key.referenced):
                self.referrers[parent].append((key, row))
                self.parents[row].append((key, parent))
        for trigger in case.triggers:
            for row, source in self.pairs(trigger, [trigger.name], ["id"]):
                self.targets[source].append((trigger, row))
        self.held = set().union(*map(self.held_by, case.holds))
        self.expired = {row for row in self.rows_of(ROOT) if case.rows[row]["expired"]}
        self.due = {root for root in self.expired if not self.keepers(root)}

    def rows_of(self, table):
        return [row for row in self.case.rows if row[0] == table]

    def pairs(self, link, columns, referenced):
        parents = defaultdict(list)
        for row in self.rows_of(link.parent):
            parents[tuple(self.case.rows[row][name] for name in referenced)].append(row)
        for row in self.rows_of(link.child):
            for parent in parents[tuple(self.case.rows[row][name] for name in columns)]:
                yield row, parent

    def links(self, parents, *effects):
        return [
            (key, row, parent)
            for parent in parents
            for key, row in self.referrers[parent]
            if self.policy.effect(key) in effects and not self.policy.scrubs
        ]

    # What is held

    def named_by(self, hold):
        rows = self.rows_of(hold.table)
        return {row for row in rows if self.case.rows[row][hold.column] in hold.values}

    def held_by(self, hold):
        ways = self.listed_ways if hold.only else self.case.keys
        return self.below(self.named_by(hold), ways.__contains__)

    @cached_property
    def listed_ways(self):
        """Each leads from a table of some policy's family to one that the same policy lists."""
        return [
            key
            for policy in self.case.policies
            for key in self.case.keys
            if key.child in policy.listed and key.action not in REWRITES
            if key.parent in policy.going(self.case.keys)
        ]

    def below(self, rows, follows):
        return reached(rows, lambda up: [row for key, row in self.referrers[up] if follows(key)])

    def family(self, *rows):
        return set(rows) if self.policy.scrubs else self.below(rows, self.policy.takes)

    def keepers(self, root):
        """The held rows that make this root exempt."""
        family = self.family(root)
        cut = {row for _, row, _ in self.links(family, "unlinked", "rewritten")}
        return (family | cut) & self.held

    # What is shared

    def owners(self, row):
        going = self.going_tables
        return [up for key, up in self.parents[row] if self.policy.takes(key) and up[0] in going]

    @cached_property
    def going_tables(self):
        return self.policy.going(self.case.keys)

    def must_go_with(self, root):
        """The roots that share a listed child with it, directly or through others."""

        def sharers(one):
            owners = [owner for _, owner in self.shared(self.family(one), set())]
            return [row for row in reached(owners, self.owners) if row[0] == ROOT]

        return reached([root], sharers)

    def shared(self, rows, going):
        """The listed children among these rows, each with an owner that stays."""
        guarded = set(self.policy.listed) - set(self.policy.allow_shared)
        return [
            (row, owner)
            for row in rows
            if row[0] in guarded and not self.case.cascades_back()
            for owner in self.owners(row)
            if owner not in going
        ]

    # What Postgres does

    def writes(self, rows):
        done = Writes()

        def delete(row, is_indirect):
            if row in (deleted := done.shot if is_indirect else done.taken):
                return
            deleted.add(row)
            fire(row, "delete", is_indirect)
            for key, child in self.referrers[row]:
                effect = self.declared(key, child) if is_indirect else self.policy.effect(key)
                if effect in ("deleted", "cascaded"):
                    delete(child, is_indirect)
                elif effect == "unlinked":
                    update(child, {key.name: None}, is_indirect)
                elif effect == "rewritten":
                    value = SPARE if key.action == "set default" else None
                    update(child, dict.fromkeys(key.columns, value), is_indirect)
                elif effect == "blocks":
                    done.referrers.add((key, child))

        def update(row, values, is_indirect):
            done.updated[row] |= values
            fire(row, "update", is_indirect)

        def fire(row, event, is_indirect):
            if is_indirect:
                done.indirect.add(row)
            for trigger, target in self.targets[row]:
                if trigger.event == event and (trigger, target, row) not in done.fired:
                    done.fired.add((trigger, target, row))
                    if trigger.verb == "delete":
                        delete(target, True)
                    else:
                        update(target, {"touched": 1}, True)

        for row in rows:
            if self.policy.scrubs:
                update(row, {"secret": None}, False)
            else:
                delete(row, False)
        return done

    def declared(self, key, row):
        """The effect of a delete that is not the policy's."""
        if key.action in JOINS or (row[1] % 2 and self.case.is_partial(key)):
            return "nothing"
        return Policy(ROOT).effect(key)

    @cached_property
    def is_tangled(self):
        """Whether triggers or cascades take rows that batches take too, so that order decides."""
        writes = self.writes(self.due)
        fired_by_updates = {row for trigger, _, row in writes.fired if trigger.event == "update"}
        return bool(
            self.case.cascades_back()
            or (writes.shot - self.held) & self.family(*self.expired)
            or (fired_by_updates - self.held) & writes.deleted
        )

    # Which roots go

    def role(self, table):
        return "root" if table == ROOT else "listed" if table in self.policy.listed else "unlisted"

    def size(self, piece, gone):
        unlinked = {row for _, row, _ in self.links(piece, "unlinked")} - piece - gone
        return sum(self.role(table) != "unlisted" for table, _ in piece) + len(unlinked)

    def is_large(self, root):
        return self.size(self.family(root), set()) > self.case.batch_rows

    def blockers(self, writes, gone):
        gone = gone | writes.deleted
        return [(key, row) for key, row in writes.referrers if row not in gone]

    def races(self, writes):
        """Postgres may check a key before a cascade has taken the row that holds it. And it rejects
        a statement whose row a BEFORE trigger has written."""
        is_early = any(trigger.timing == "before" for trigger, _, _ in writes.fired)
        cut = {row for _, row, _ in self.links(writes.taken, "unlinked", "rewritten")}
        return (is_early and writes.indirect & (writes.taken | cut | self.expired)) or any(
            row in writes.deleted
            and "deferred" not in key.action
            and (row[0] != ROOT or writes.shot)
            for key, row in writes.referrers
        )

    def is_free(self, piece, gone):
        writes = self.writes(piece)
        is_kept = writes.changed & self.held or self.shared(piece, piece)
        return not (is_kept or self.blockers(writes, gone))

    def surely_goes_at_once(self, piece, gone):
        fits = self.size(piece, gone) <= self.case.batch_rows
        return fits and self.is_free(piece, gone) and not self.races(self.writes(piece))

    def surely_goes(self, root, gone):
        if len(together := self.must_go_with(root)) > 1:
            is_apart = ROOT in self.case.layouts and len({id % 2 for _, id in together}) > 1
            rows = self.family(*together) - gone
            fits = together <= self.due and len(rows) <= self.case.batch_rows
            return fits and not is_apart and self.surely_goes_at_once(rows, gone)
        family = self.family(root)
        while not self.surely_goes_at_once(rest := family - gone, gone):
            is_large = self.size(rest, gone) > self.case.batch_rows
            if not (self.case.split_families and is_large and self.is_free(rest, gone)):
                return False
            pieces = (
                self.family(row) - gone for row in sorted(rest) if self.role(row[0]) == "listed"
            )
            if not (part := next((p for p in pieces if self.surely_goes_at_once(p, gone)), None)):
                return False
            gone = gone | part
        return True

    @cached_property
    def fewest(self):
        """Each goes alone, in passes, until a pass frees none."""
        went = set()
        while True:
            gone = self.writes(went).deleted
            if not (more := {root for root in self.due - went if self.surely_goes(root, gone)}):
                return went
            went |= more

    @cached_property
    def most(self):
        """A root stays only if it could not go even after all the others."""

        def may_go(root):
            gone, family = self.writes(roots - {root}).deleted, self.family(root)
            writes = self.writes([root])
            fits = (
                self.case.split_families or self.size(family - gone, gone) <= self.case.batch_rows
            )
            is_kept = writes.changed & self.held or self.shared(family, family | gone)
            return fits and not is_kept and not self.blockers(writes, gone)

        roots = set(self.due)
        while (fewer := set(filter(may_go, roots))) != roots:
            roots = fewer
        return roots

    # What is left

    def may_lose_a_part(self, root, gone):
        """A split family stays whole only if it is held from a table that no cascade reaches."""
        blockers = self.blockers(self.writes([root]), gone)
        holders = {row[0] for key, row in blockers if key.parent in self.going_tables}
        is_split = self.case.split_families and self.is_large(root)
        return is_split and not holders - (self.going_tables - {ROOT})

    def torn(self, went):
        """The roots that stay, but perhaps without some of their children."""
        gone = self.writes(went).deleted
        return {root for root in self.due - went if self.may_lose_a_part(root, gone)}

    def rows_left(self, went):
        writes = self.writes(went)
        deleted = writes.deleted
        rows = self.case.rows.items()
        return {row: old | writes.updated[row] for row, old in rows if row not in deleted}

    def rows_unlinked(self, went):
        """A row may be unlinked by one batch, and then again or deleted by another."""
        writes, families = self.writes(went), [self.family(root) for root in went]
        links = self.links(writes.taken, "unlinked")
        most = sum(
            self.case.split_families or any(parent in one and row not in one for one in families)
            for _, row, parent in links
        )
        return range(len({row for _, row, _ in links} - writes.deleted), most + 1)
