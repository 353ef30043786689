from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest

from pgdrain.cron import Cron


@pytest.mark.parametrize(
    ("schedule", "zone", "hours"),
    [
        ("* * * * *", "UTC", 1 / 60),
        ("* * * * *", "Europe/Berlin", 1 / 60),
        ("@daily", "UTC", 24),
        ("@daily", "Europe/Berlin", 25),
        ("0,30 0-23 * * *", "Europe/Berlin", 1.5),  # A repeated hour runs only once.
        ("*/30 2 * * *", "Europe/Berlin", 46.5),  # One night has no such hour.
        ("*/15 9-16 * * mon-fri", "UTC", 64.25),
        ("0 0 31 * *", "UTC", 61 * 24),
        ("@yearly", "UTC", 366 * 24),
        ("0 0 29 2 *", "UTC", 1461 * 24),
        ("0 0 */28 2 */7", "UTC", 11 * 365.25 * 24 + 6),
    ],
)
def test_the_longest_gap_of_a_schedule(schedule, zone, hours):
    assert Cron(schedule, zone).longest_gap() == timedelta(hours=hours)


@pytest.mark.parametrize(
    "schedule",
    [
        "*/25 */7 * * *",
        "0 1,23 * * *",
        "0 2 L * *",
        "0 2 15,L 2,8 *",
        "0 2 13 * fri",
        "0 2 */10 * fri",
        "0 2 13 * */5",
        "0 2 * 6 sat-sun",
        "5 4 1-30/9 */5 *",
    ],
)
def test_it_agrees_with_going_through_the_slots(schedule):
    slots = islice(Cron(schedule).after(datetime(2024, 1, 1, tzinfo=UTC)), 250)
    assert Cron(schedule).longest_gap() == max(b - a for a, b in pairwise(slots))
