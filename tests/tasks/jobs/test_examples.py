from datetime import timedelta
from pathlib import Path

import pytest

from pgdrain import config
from pgdrain.operations.apply import apply
from tests.support.jobs import hour

EXAMPLES = Path(__file__).parents[3] / "examples"
MONDAY = hour(24)


def test_example_report_loses_no_day_to_an_outage_or_a_pause():
    report = config.load(EXAMPLES / "pgdrain.toml").jobs["daily_sales_report"]
    assert (report.catch_up, report.overlap) == ("all", "queue")


@pytest.mark.slow
def test_examples_run_on_their_schedules(jobs):
    project = jobs.project
    project.sql((EXAMPLES / "schema.sql").read_text())
    project.sql("""
        insert into shop.orders (placed_at, cents) values
            ('2039-12-20Z', 1), ('2039-12-31 23:59Z', 20), ('2040-01-01 00:00Z', 300),
            ('2040-01-01 23:59Z', 4000), ('2040-01-02 00:00Z', 50000);
        truncate shop.sessions;
        insert into shop.sessions (expires_at) values ('2040-01-02 07:59Z'), ('2040-01-02 08:01Z')
    """)
    project.apply()
    jobs.go_to(hour(0))
    apply(project.db, config.load(EXAMPLES / "pgdrain.toml"))
    jobs.go_to(MONDAY + timedelta(hours=8))  # 09:00 in Berlin

    assert project.pgdrain("worker", "--once").returncode == 0
    assert jobs.troubles() == {}
    report = "select orders, cents from shop.daily_sales where day = '2040-01-01'"
    assert project.rows(report) == [(2, 4300)]
    assert project.rows("select expires_at::text from shop.sessions") == [
        ("2040-01-02 08:01:00+00",)
    ]
    assert project.rows("select recipient, body from shop.outbox order by 1") == [
        (who, "The week to 02 Jan 2040: 4 orders, worth 543.20.")
        for who in ("ada@example.com", "grace@example.com")
    ]
