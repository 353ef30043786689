import random
from subprocess import DEVNULL

import pytest

from tests.support.jobs import hour
from tests.support.waiting import wait_until
from tests.tasks.jobs.sabotage import unprotect_slots

pytestmark = pytest.mark.slow

SCHEDULERS, SCHEDULES, SLOTS, STEP = 8, 10, 1000, 50
REPEATED = "select payload, slot from pgdrain.runs group by 1, 2 having count(*) > 1"


@pytest.mark.timeout(900)
def test_eight_schedulers_killed_at_random_give_each_slot_one_run_and_one_effect(jobs):
    add_schedules(jobs)
    race_and_check(jobs)


@pytest.mark.timeout(900)
def test_the_same_race_repeats_a_slot_without_the_locks_and_the_unique_index(jobs):
    add_schedules(jobs)
    unprotect_slots(jobs.project)
    with pytest.raises(AssertionError, match="A slot has two runs"):
        race_and_check(jobs)


def add_schedules(jobs):
    # The clock's jumps also take leases from workers that are alive and in mid-job.
    jobs.hourly(
        schedule="0 0 29 2 *",
        catch_up="all",
        overlap="allow",
        backoff="0 seconds",
        max_attempts=1000,
        deadline="30 days",
    )
    for n in range(SCHEDULES):
        jobs.insert(f"s{n}", payload=str(n))


def race_and_check(jobs):
    project, chance = jobs.project, random.Random(5)

    def spawn(name):
        options = {"env": {"PGAPPNAME": name}, "stdout": DEVNULL, "stderr": DEVNULL}
        return project.spawn("worker", "--workers", 1, **options)

    def sessions(condition="true"):
        return {row[0] for row in project.rows(
            "select application_name from pg_stat_activity"
            f" where datname = current_database() and {condition}"
        )} & alive.keys()  # fmt: skip

    alive = {f"first {n}": spawn(f"first {n}") for n in range(SCHEDULERS)}
    wait_until(lambda: len(sessions()) == SCHEDULERS, timeout=180)
    for step in range(1, SLOTS // STEP + 1):
        jobs.go_to(hour(step * STEP // SCHEDULES))
        # One with uncommitted writes: it is claiming slots, or running a job.
        victim = chance.choice(sorted(wait_until(lambda: sessions("backend_xid is not null"))))
        assert alive[victim].poll() is None
        alive.pop(victim).kill()
        alive[f"next {step}"] = spawn(f"next {step}")
        goal = step * STEP - chance.randrange(SCHEDULERS, STEP)
        wait_until(lambda goal=goal: len(jobs.effects()) >= goal, timeout=180)
        assert not project.rows(REPEATED), f"A slot has two runs after step {step}."

    complete = "select count(*) from pgdrain.runs where state = 'complete'"
    project.travel("6 minutes")  # Past the last victim's lease.
    wait_until(lambda: project.value(complete) >= SLOTS, timeout=180)

    expected = [(n, hour(h)) for n in range(SCHEDULES) for h in range(1, SLOTS // SCHEDULES + 1)]
    assert project.rows("select payload, slot from pgdrain.runs order by 1, 2") == expected
    assert project.rows("select payload, slot from effects order by 1, 2") == expected
    assert project.value("select sum(token - 1) from pgdrain.ranges") > 0  # Some died in mid-job.
