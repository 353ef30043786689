import pytest

from pgdrain.config import Policy, from_json
from pgdrain_cli.report import words
from tests.support.project import POLICY


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"keep": "0 seconds"}, "deleted once the time in “at” has passed"),
        ({"scrub": ["ip", {"column": "name", "value": "x"}]}, "stay, but their ip and name are"),
        ({"move_to": "past"}, "does not delete them there"),
        ({"partitions": "detach"}, "are not deleted"),
        ({"archive": "a"}, "kept in an archive with no time limit"),
        ({"archive": "a", "archive_keep": "14 days"}, "in an archive for 14 days more"),
        ({"where": "done"}, "All others stay"),
        ({"keep_last": 3, "per": ["a"]}, "the newest 3 rows for each a"),
        ({"schemas": ["a_*", "b"]}, "named a_* or b"),
        ({}, "only when a person starts it"),
        ({"schedule": "@hourly"}, "every hour"),
        ({"schedule": "*/15 * * * *"}, "every 15 minutes"),
        ({"schedule": "5 2 * * sun", "timezone": "Asia/Tokyo"}, "Sunday at 02:05 Asia/Tokyo"),
        ({"schedule": "0 2 * * 7"}, "every Sunday"),
        ({"schedule": "0 2 * * 1"}, "every Monday"),
        ({"schedule": "@monthly"}, "on day 1 of each month"),
        ({"schedule": "0 2 1 * 1"}, "timetable “0 2 1 * 1”"),
        ({"schedule": "0 2,14 * * *"}, "timetable “0 2,14 * * *”"),
    ],
)
def test_whatever_lets_data_live_on_is_said(keys, says):
    assert says in " ".join(words.of_a_policy(from_json(Policy, POLICY | keys)))
