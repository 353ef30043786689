"""Plans a policy at a cutoff. It reads the catalog and a sample, and changes nothing."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg

from pgdrain.config import Policy
from pgdrain.control import definitions
from pgdrain.control.batches import table_versions
from pgdrain.errors import Busy, Code, Refused
from pgdrain.rows import sample as sampling
from pgdrain.rows.actions import action_of
from pgdrain.rows.partitions import Tree
from pgdrain.rows.plan import Bounds, TablePlan
from pgdrain.rows.schemas import Scope
from pgdrain.rows.selection import Selection, filter_keys
from pgdrain.rows.table import locate, locate_all
from pgdrain.rows.target import Target
from pgdrain.store import Database, Transaction, brief
from pgdrain.tables.catalog import Member
from pgdrain.tasks.drain.planning import clashes, preflight, survey, times, traps, weights
from pgdrain.tasks.drain.planning.analysis import (
    Analysis,
    Facts,
    analyze,
    estimate,
    facts_of,
    sampled_pages,
)
from pgdrain.tasks.drain.planning.progress import Progress, TableResult
from pgdrain.tasks.drain.planning.weights import Weight

_LEAST_GROUPS, _MOST_IN_A_GROUP = 5, 25
_GROUP_SECONDS = 0.25  # After this long, a group's transaction ends and frees its locks.
Look = Callable[[Transaction, Member, Facts], TableResult]


@dataclass(frozen=True)
class Plan:
    checked: preflight.Checked
    walked: list[Analysis]
    whole: list[TablePlan]  # the partitions to detach or drop
    expired_rows: int
    table_rows: int
    weights: list[Weight]  # empty if the run needs no approval
    hold: str | None  # why a run must wait for approval

    def tables(self) -> Iterator[tuple[TablePlan, Bounds]]:
        yield from ((plan, [(None, None)]) for plan in self.whole)
        yield from ((one.plan, one.bounds) for one in self.walked)


class TooSlow(Busy):
    """One statement took longer than `Progress.statement_seconds`."""


@dataclass(frozen=True)
class Planner:
    """Under `schemas`, it plans the scope's schema alone."""

    db: Database
    policy: Policy
    scope: Scope
    progress: Progress = field(default_factory=Progress)

    def plan(self, approved: bool) -> Plan:
        self.progress.before_table()
        with self._reading(".".join(filter(None, [self.scope.schema, self.policy.table]))) as tx:
            checked = preflight.check(tx, self.policy, self.scope)
            if self.progress.is_for_a_run and self.progress.policies is None:
                applied = definitions.policies(tx).items()
                self.progress.policies = {name: one for name, (one, _) in applied}
            clashes.check(tx, self.policy, self.scope, checked, self.progress.policies or {})
        target, tree = checked.target, checked.tree
        self.progress.begin(target, len(tree.by_rows) + sum(len(some) for _, some in tree.whole))
        pages = max(sum(member.pages for member in tree.by_rows), 1)
        walked = self._analyze(target, tree.by_rows, pages)
        _check_together(self.policy, target, walked)
        if self.policy.column_unit and tree.pruned and not estimate(walked, "times"):
            with self._reading(target.label) as tx:  # In a wrong unit, every partition looks new.
                times.check_unit(tx, self.policy, target, tree.pruned)
        self._count(target, [leaf for _, leaves in tree.whole for leaf in leaves], 16)
        whole = [self._whole(partition, leaves) for partition, leaves in tree.whole]

        going = sum(plan.estimated_rows for plan in whole)
        expired = going + estimate(walked, "expired")
        rows = going + estimate(walked, "rows")
        may_hold = not approved and expired > self.policy.hold_above * rows
        if may_hold:  # Only then is it worth sampling the partitions that hold no expired row.
            rows += self._count(target, tree.pruned, len(tree.pruned))
        else:
            rows += sum(max(round(one.rows_at_analyze), 0) for one in tree.pruned)
        is_upper_bound = any(one.is_upper_bound for one in walked)
        own = Weight(target.label, target.name, expired, rows, is_upper_bound)
        weighed = [] if approved else [own, *self._weigh_family(checked, own, walked)]
        hold = weights.hold(self.policy, weighed)
        return Plan(checked, walked, whole, expired, rows, weighed, hold)

    def _weigh_family(
        self, checked: preflight.Checked, own: Weight, walked: list[Analysis]
    ) -> list[Weight]:
        policy, family = self.policy, checked.family
        if not (family.going and policy.hold_above < 1 and (own.going or policy.schemas)):
            return []
        selection = Selection.of(policy, checked.target)
        with self._reading(own.label) as tx:
            return list(weights.of_family(tx, selection, family, own, estimate(walked, "old")))

    def survey(self, checked: preflight.Checked, walked: list[Analysis]) -> survey.Survey:
        """What a person who reviews the plan should also know."""
        policy, expired, family = self.policy, estimate(walked, "expired"), checked.family
        found = survey.Survey(dict.fromkeys(family.links, 0))
        plans = sorted(walked, key=lambda one: (one.plan.estimated_rows, one.estimates["rows"]))
        selection = Selection.of(policy, checked.target)
        with self._reading(plans[-1].plan.label if plans else checked.target.label) as tx:
            if plans and (table := locate(tx, selection, plans[-1].plan.oid)):
                if family.links and expired:
                    found = survey.take(tx, policy, table, expired)
                if policy.expression or policy.column_unit:
                    found.examples += survey.examples(tx, policy, table, plans[-1].plan.key)
            for oid in _with_ancient_times(checked.tree, walked):
                table = locate(tx, selection, oid)
                if table and (warnings := list(traps.placeholders(tx, table))):
                    found.warnings += warnings
                    break
            found.warnings += traps.large_objects(tx, checked.target, family.going)
        return found

    def _analyze(self, target: Target, members: list[Member], pages: int) -> list[Analysis]:
        def look(tx: Transaction, member: Member, facts: Facts) -> TableResult:
            share = member.pages / pages
            tx.run_with_next(action_of(self.policy).explain(facts.table))
            found = analyze(tx, self.policy, facts, member.label, share, self.progress.budget)
            if not facts.size.pages:  # No query has followed.
                tx.run("SELECT")
            return TableResult(found)

        results = self.progress.results
        for member in members:
            # An earlier planner only counted it, and it has been attached with other bounds since.
            if (known := results.get(member.oid)) and not known.analysis:
                del results[member.oid]
        for group in self._groups(members):
            self._look_at(target, group, look)
        return [found for member in members if (found := results[member.oid].analysis)]

    def _whole(self, partition: Member, leaves: list[Member]) -> TablePlan:
        return TablePlan(
            oid=partition.oid,
            label=partition.label,
            filenode=0,
            walk="drop" if self.policy.partitions == "drop" else "detach",
            why="its upper bound is at or before the cutoff",
            estimated_rows=self._counted(leaves),
        )

    def _count(self, target: Target, members: list[Member], among: int) -> int:
        def look(tx: Transaction, member: Member, facts: Facts) -> TableResult:
            sample = sampling.take(tx, facts.table, sampled_pages(1 / among), facts.size)
            return TableResult(rows=sample.estimate("rows"))

        for group in self._groups([member for member in members if member.pages]):
            try:
                self._look_at(target, group, look)
            except Busy:
                unread = [one.oid for one in group if one.oid not in self.progress.results]
                self.progress.keep(dict.fromkeys(unread, TableResult()))
        return self._counted(members)

    def _counted(self, members: list[Member]) -> int:
        return sum(self.progress.results.get(one.oid, TableResult()).rows for one in members)

    def _groups(self, members: list[Member]) -> Iterator[list[Member]]:
        """The tables that have no result yet. Among many tables, several share a transaction."""
        size = max(1, min(len(members) // _LEAST_GROUPS, _MOST_IN_A_GROUP))
        left = [member for member in members if member.oid not in self.progress.results]
        return (left[n : n + size] for n in range(0, len(left), size))

    def _look_at(self, target: Target, group: list[Member], look: Look) -> None:
        self.progress.before_table()
        oids, stop_at = [member.oid for member in group], time.monotonic() + _GROUP_SECONDS
        results: dict[int, TableResult] = {}
        try:
            with self._reading(group[0].label) as tx:
                versions = dict(table_versions(tx, oids)) if self.progress.is_for_a_run else {}
                tables = locate_all(tx, Selection.of(self.policy, target), oids)
                found = facts_of(tx, [table for table in tables if table], versions)
                facts = {one.table.oid: one for one in found}
                for member in group:
                    own = facts.get(member.oid)
                    results[member.oid] = look(tx, member, own) if own else TableResult()
                    if time.monotonic() > stop_at:
                        break
        except (Busy, Refused):
            if len(group) == 1:
                raise
            rest = [[member] for member in group]  # So that the error names the right table.
        else:
            self.progress.keep(results)
            rest = [group[len(results) :]] if len(results) < len(group) else []
        for smaller in rest:
            self._look_at(target, smaller, look)

    @contextmanager
    def _reading(self, label: str) -> Iterator[Transaction]:
        """A short transaction for a few tables, so that thousands never fill the lock table."""
        seconds = self.progress.statement_seconds
        try:
            with self.db.transaction(
                read_only=True,
                **self.scope.settings(),
                lock_timeout="'500ms'",
                statement_timeout=str(round(seconds * 1000)),
            ) as tx:
                yield tx
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            raise Busy(f"another session holds a lock on {label}") from None
        except psycopg.errors.QueryCanceled:
            raise TooSlow(f"reading a sample of {label} takes over {seconds:g} seconds") from None
        except psycopg.OperationalError as error:
            raise Busy(f"the database could not read {label} ({brief(error)})") from None
        except psycopg.Error as error:
            key = " or ".join(["table", *filter(None, [filter_keys(self.policy).replace("`", "")])])
            raise Refused(
                f"{key}: trying the policy on {label} failed: {brief(error)} Mend that first.",
                code=Code.PREFLIGHT_FAILED,
            ) from None


def _with_ancient_times(tree: Tree, walked: list[Analysis]) -> list[int]:
    """A partition that goes whole is not sampled for them, but the lowest may hold some."""
    lowest = (some for top, some in tree.whole if "MINVALUE" in (top.bound or ""))
    sampled = [one.plan.oid for one in walked if one.estimates["ancient"]]
    return [*sampled, *(leaf.oid for some in lowest for leaf in some)][:_MOST_IN_A_GROUP]


def _check_together(policy: Policy, target: Target, walked: list[Analysis]) -> None:
    times.require_to_fit(policy, target, lambda what: estimate(walked, what))
    # A change in the data alone must not fail a policy that was applied. It then goes by pages.
    is_served = any(
        policy.walk in one.walks or (policy.walk == "expiry" and one.has_groups) for one in walked
    )
    if policy.walk != "auto" and walked and not is_served:
        if not any(one.is_read_alone for one in walked):
            return  # An index would not help: they are reached through their parent, by pages.
        needs = {
            "key": "a primary key, or a unique index on NOT NULL columns that all sort one way",
            "expiry": f"a valid b-tree index that starts with {target.time_label}",
        }
        raise Refused(
            f'walk: "{policy.walk}" needs {needs[policy.walk]}, and {target.label} has none. '
            'Add one, or set walk = "auto".',
            code=Code.BAD_WALK,
            config='walk = "auto"',
        )
