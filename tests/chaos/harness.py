"""Drains one table after another, by each walk in turn, until every planned fault has landed.

The seed fixes the tables, the order of the faults and their choices. Which worker and range a
fault meets is left to the machine's timing.
"""

import itertools
import random
from collections import Counter, defaultdict, deque
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace

from tests.chaos import archives, families, groups, scrubs, witness
from tests.chaos.faults import (
    ALL_FAULTS,
    FAULTS,
    FIRST_FAULTS,
    IN_A_RESTORE,
    LAST_FAULTS,
    S3_FAULTS,
)
from tests.chaos.rig import Missed, rigged
from tests.chaos.traps import BEFORE_COMMIT

WALKS = ("pages", "key", "expiry")
PACES = ("fast", "normal", "gentle")
# Five shares no factor with the other cycles, so families meet every walk and pace.
WITH_FAMILIES = (False, True, False, False, True)
# Nor does seven. A round that restores has archived first.
WITH_ARCHIVE = (None, "restore", "archive", "archive", None, None, None)
# Nor does thirteen. A line is one turn of the walks. Scrubs fall on rounds that have neither
# families nor an archive.
POLICIES = (
    *(None, None, "keep_last"),
    *("keep_last", "keep_last", "scrub"),
    *(None, "scrub", None),
    *(None, None, "keep_last"),
    "scrub",
)
MUST_BE_ZERO = (
    "live rows lost",
    "expired rows left",
    "commits without the lease",
    *families.MUST_BE_ZERO,
    *archives.MUST_BE_ZERO,
    *groups.MUST_BE_ZERO,
    *scrubs.MUST_BE_ZERO,
)
_TRIGGER = """
    create or replace function let_go() returns trigger language plpgsql
        as 'begin return coalesce(new, old); end';
    create trigger let_go before {} on t for each row execute function let_go()"""


@dataclass(frozen=True)
class _Setup:
    seed: str
    walk: str
    pace: str
    has_trigger: bool
    has_families: bool
    archiving: str | None
    policy: str | None


@dataclass(frozen=True)
class Round:
    walk: str  # It is "groups" for an expiry walk that went group by group.
    pace: str
    faults: list[str]
    receipt: dict
    counted: Counter[str]
    relatives_gone: dict  # It is empty in a round without families.
    archiving: str | None
    policy: str | None
    restore: dict | None = None  # It is the restore's receipt.

    def violations(self):
        found = [f"{what}: {self.counted[what]:,}" for what in MUST_BE_ZERO if self.counted[what]]
        if (state := self.receipt["state"]) != "complete":
            found.append(f"not complete: {state}, {self.receipt['last_error']}")
        said, gone = self.receipt["rows_deleted"], self.counted["rows gone"]
        if said != gone:
            found.append(f"wrong count: the receipt says {said:,}, and {gone:,} rows are gone")
        said, scrubbed = self.receipt["rows_scrubbed"], self.counted["rows scrubbed"]
        if said != scrubbed:
            found.append(f"wrong count: the receipt says {said:,}, and {scrubbed:,} are scrubbed")
        for name, gone in self.relatives_gone.items():
            if (said := self.receipt[name]) != gone:
                found.append(f"wrong {name}: the receipt says {said}, and the tables say {gone}")
        if self.restore:
            if (state := self.restore["state"]) != "complete":
                found.append(f"restore not complete: {state}, {self.restore['last_error']}")
            said = [self.restore[name] for name in ("rows_restored", "rows_present", "children")]
            if said != (gone := [self.counted["rows gone"], 0, self.receipt["children"]]):
                found.append(f"wrong count of the restore: its receipt says {said}, not {gone}")
        return found


def rounds(
    project,
    sqs,
    *,
    seed,
    faults,
    per_round,
    rows,
    kinds=tuple(ALL_FAULTS),
    sabotage=None,
    walks=WALKS,
    paces=PACES,
    step_by_step=(False, False, False, True),
    with_families=WITH_FAMILIES,
    with_archive=WITH_ARCHIVE,
    policies=POLICIES,
):
    """Yields each round as it ends. The kinds of fault are dealt evenly.

    Rounds go through the walks, the paces and `step_by_step`, which gives the table a trigger that
    keeps a batch from being one call of the server. They also go through `with_families`, which
    gives the rows children, links to cut and exemptions, through `with_archive`, and through
    `policies`: "keep_last", "scrub" or None. A round with families or an archive never scrubs.

    In a round that archives, every second fault is one of S3's. Those of its manifests and of its
    restore come on top of `per_round`, and can take the total a little past `faults`.
    """
    dealer, barren = Dealer(seed, kinds, faults), 0
    project.apply()
    witness.open_ledger(project)
    project.sql(BEFORE_COMMIT)
    with rigged(project, sqs, sabotage) as rig:
        for number, walk in enumerate(itertools.cycle(walks)):
            if dealer.left <= 0:
                return
            has_families = with_families[number % len(with_families)]
            archiving = with_archive[number % len(with_archive)]
            policy = policies[number % len(policies)]
            setup = _Setup(
                seed=f"{seed}/{number}",
                walk=walk,
                pace=paces[(number + number // len(walks)) % len(paces)],
                has_trigger=step_by_step[number % len(step_by_step)],
                has_families=has_families,
                archiving=archiving,
                policy=None if policy == "scrub" and (has_families or archiving) else policy,
            )
            _make_table(project, setup, rows // families.MEAN_SIZE if has_families else rows)
            ended = _round(rig, dealer, per_round, setup)
            yield ended
            barren = 0 if ended.faults else barren + 1
            assert barren < len(WALKS), f"no walk gave a chance for: {dealer.missed}"


class Dealer:
    """Has a deck for each set of faults. A fault that is missed stays on top of its deck."""

    def __init__(self, seed, kinds, faults):
        self.left, self.missed = faults, None
        self._seed, self._kinds, self._chance = seed, kinds, random.Random(seed)
        self._decks = defaultdict(deque)

    def among(self, some):
        return tuple(kind for kind in self._kinds if kind in some)

    def land(self, rig, sets, most):
        """Draws from the sets in turn while the run lasts, and returns what landed."""
        sets = list(filter(None, map(self.among, sets)))
        landed = []
        while sets and len(landed) < most and rig.is_draining():
            kinds = sets[len(landed) % len(sets)]
            if not (deck := self._decks[kinds]):
                deck.extend(self._chance.sample(kinds, len(kinds)))
            try:
                ALL_FAULTS[deck[0]](rig, random.Random(f"{self._seed}/{self.left}"))
            except Missed:
                self.missed = deck[0]
            else:
                landed.append(deck.popleft())
                self.left -= 1
        return landed


def _make_table(project, setup, rows):
    witness.make_table(project, rows, setup.seed)
    if setup.policy == "keep_last":
        # A trigger rules out the walk by groups, and so would a group of NULLs.
        groups.make(project, rows, with_nulls=setup.walk != "expiry" or setup.has_trigger)
    if setup.has_trigger:
        project.sql(_TRIGGER.format("update" if setup.policy == "scrub" else "delete"))


def _round(rig, dealer, per_round, setup):
    project, most = rig.project, min(per_round, dealer.left)
    tables = (families.TABLES, ["customers"]) if setup.has_families else (["t"],)
    with (
        scrubs.made(project) if setup.policy == "scrub" else nullcontext(),
        families.made(project) if setup.has_families else nullcontext(),
        archives.expected(rig, *tables) if setup.archiving else nullcontext() as archive,
    ):
        _start(rig, setup, archive)
        landed = dealer.land(rig, [FIRST_FAULTS], 1) if setup.archiving == "archive" else []
        with ExitStack() as threads:
            watches = [threads.enter_context(watch) for watch in _watches(rig, setup)]
            if setup.policy == "keep_last":
                threads.enter_context(groups.Application(project, setup.seed, bool(archive)))
            landed += dealer.land(rig, [S3_FAULTS, FAULTS] if archive else [FAULTS], most)
            if archive:
                rig.hurry()
                landed += dealer.land(rig, [LAST_FAULTS], 1)
            rig.finish()
        ended = _judge(rig, setup, landed, filter(None, [*watches, archive]))
        if setup.archiving == "restore" and not ended.violations():
            return _restore(rig, dealer, archive, ended)
        return ended


def _watches(rig, setup):
    if setup.has_families:
        yield families.Watch(rig.project, rig.run_id)
    if setup.policy == "keep_last":
        yield groups.Watch(rig.project, rig.run_id)


def _judge(rig, setup, landed, judges):
    project, counted = rig.project, Counter()
    receipt = project.receipt(rig.run_id)
    walked = "+".join(table["walk"] for table in receipt["tables"])
    if setup.policy == "keep_last":
        counted.update(groups.allow_for_inserts(project))
        walked = "groups" if groups.is_walked_by_group(project, rig.run_id) else walked
    if setup.policy == "scrub":
        counted.update(scrubs.count(project))
    counted.update(witness.count(project, rig.run_id))
    for judge in judges:
        counted.update(judge.count())
    relatives = families.gone(project) if setup.has_families else {}
    return Round(
        walked, setup.pace, landed, receipt, counted, relatives, setup.archiving, setup.policy
    )


def _start(rig, setup, archive):
    keys, database = dict(families.POLICY) if setup.has_families else {}, {"lease": "1 second"}
    keys |= {"keep_last": groups.POLICY, "scrub": scrubs.POLICY, None: {}}[setup.policy]
    if archive:
        keys["archive"], database["max_spool"] = archive.url, archives.MAX_SPOOL
    rig.project.policy(
        database=database,
        walk=setup.walk,
        pace=setup.pace,
        where=witness.WHERE,
        batch_rows=200,
        # A worker killed before its first checkpoint costs an attempt, and here that is common.
        max_attempts=100,
        **keys,
    )
    rig.begin("start", name="p", cutoff=witness.CUTOFF)


def restore_under_faults(rig, dealer):
    rig.begin("restore", run=str(rig.run_id), pace="fast")
    landed = []
    for _ in dealer.among(IN_A_RESTORE):
        landed += dealer.land(rig, [IN_A_RESTORE], 1)
        _wait_for_a_checkpoint(rig)  # Five failures in a row would stall the restore.
    rig.finish()
    return landed


def _restore(rig, dealer, archive, ended):
    landed = restore_under_faults(rig, dealer)
    receipt, counted = rig.project.receipt(rig.run_id), ended.counted.copy()
    seen = witness.count(rig.project, rig.run_id)
    counted.update({what: seen[what] for what in ("checkpoints", "commits without the lease")})
    counted.update(archive.count_restored())
    counted["rows restored"] = receipt["rows_restored"] + sum(receipt["children"].values())
    counted["rows restored"] += sum(receipt["restore"]["links"].values())
    return replace(ended, faults=ended.faults + landed, counted=counted, restore=receipt)


def _wait_for_a_checkpoint(rig):
    query = "select count(*) from ledger where run_id = %s and not is_claim"
    before = rig.project.value(query, rig.run_id)
    with suppress(Missed):
        rig.wait_for(lambda: rig.project.value(query, rig.run_id) > before)
