"""A drain of a billion rows, simulated, with the stack's default settings.

Real: the planner's choice of walk and its split into ranges; the whole tick, with its recovery,
publishing, settling and metrics; the judging of each message, and each claim, checkpoint and
release; the control tables, on Postgres; the workers, tick, lease and alarms of the stack.

Modelled:
- The table. The planner gets the size and sample of 1.25 billion rows, 100 to a page, of which the
  oldest billion are expired. No row is deleted.
- The clock. `pgdrain.now()` jumps from one event to the next, and a tick takes no time. Each
  after the first comes 5 to 15 seconds late.
- The queue. It is first in, first out, and loses and repeats nothing, so the DLQ stays empty. A
  message's age counts until its worker has finished with it.
- The workers. One takes a message as soon as it is free, and spends 30 ms on that. A range takes
  time in proportion to its work, times a seeded factor from 0.5 to 1.5. A worker checkpoints at
  each tick, not at each batch, and gives way to waiting ranges after a turn, as the throttle does.
"""

import pytest
from msgspec.structs import replace

from pgdrain.config import Duration, load
from pgdrain.rows import sample
from pgdrain.tasks.drain.planning.analysis import MOST_RANGES
from pgdrain_cdk.alarms import DEAD_LETTERS, MESSAGE_AGE, alarms
from tests.chaos.simulation import Simulation, sample_of_a_billion

pytestmark = pytest.mark.timeout(600)
HOUR = 3600


@pytest.fixture
def config(project, monkeypatch):
    project.table(expired=1, live=1)
    project.policy()
    monkeypatch.setattr(sample, "take", sample_of_a_billion)
    project.do("start", name="p")
    return load(project.folder / "pgdrain.toml")


def breached(simulation):
    """The alarms whose threshold any one tick passed, which is less than they need to fire."""
    return [
        alarm.name
        for alarm in alarms(simulation.config)
        if alarm.metric != DEAD_LETTERS
        and any(alarm.breached(reading[alarm.metric]) for reading in simulation.readings)
    ]


def report(simulation):
    oldest = max(reading[MESSAGE_AGE] for reading in simulation.readings)
    print(
        f"{simulation.now / 60:.1f} minutes, workers {simulation.busy_share():.1%} busy, oldest "
        f"message {oldest:.0f} s, {simulation.sent:,} messages, {simulation.stale:,} stale"
    )


def test_a_six_hour_drain_keeps_workers_busy_and_pages_nobody(project, config):
    simulation = Simulation(project, config, seconds_of_work=6 * HOUR)
    simulation.run(most_seconds=8 * HOUR)
    report(simulation)

    receipt = project.receipt()
    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 1_000_000_000)
    assert simulation.now == pytest.approx(6 * HOUR, rel=0.1)
    assert simulation.busy_share() >= 0.9
    assert breached(simulation) == []
    assert simulation.sent == receipt["ranges"]["total"]


def test_a_fast_drain_starves_no_worker_once_a_tick_has_seen_its_pace(project, config):
    simulation = Simulation(project, config, MOST_RANGES * 0.3 / config.aws.workers)
    simulation.run(most_seconds=3 * config.aws.tick.seconds)
    report(simulation)

    assert simulation.busy_share(since=simulation.ticked_at[1]) >= 0.9
    assert breached(simulation) == []


@pytest.mark.parametrize("tick", ["1 minute", "5 minutes"])
def test_a_very_slow_drain_lets_no_message_grow_old(project, config, tick):
    config = replace(config, aws=replace(config.aws, tick=Duration(tick)))
    simulation = Simulation(project, config, MOST_RANGES * HOUR / config.aws.workers)
    simulation.run(most_seconds=1.5 * HOUR)
    report(simulation)

    assert simulation.busy_share() >= 0.9
    assert breached(simulation) == []
    # The first tick cannot know the pace. After it, no message waits until it is taken for lost.
    assert simulation.stale <= simulation.sent / 10


def test_the_simulation_can_breach_an_alarm(project, config):
    simulation = Simulation(project, config, seconds_of_work=6 * HOUR)
    simulation.deliver = lambda: None  # as if the queue's mapping were disabled
    simulation.run(most_seconds=1.25 * HOUR)

    assert breached(simulation) == ["message-age", "no-checkpoint"]
