import re

import pytest

from pgdrain.config import Config, Limits
from pgdrain.config.models import Member
from pgdrain.signals import Metric
from pgdrain_cdk.alarms import alarms
from tests.infra.templates import ROOT

PAGE = (ROOT / "docs/runbook.md").read_text()
SECTIONS = dict(re.findall(r"^### `([\w-]+)`\n(.*?)(?=^##)", PAGE, re.MULTILINE | re.DOTALL))
ALARMS = {alarm.name: alarm for alarm in alarms(Config(databases={"eu": Member(Limits())}))}


def commands(text):
    spans = re.findall(r"`((?:pgdrain|cdk) [^`]*)`", " ".join(text.split()))
    return {span.removesuffix(" --stack S") for span in spans}


def test_each_alarm_has_a_section():
    assert list(SECTIONS) == list(ALARMS)


@pytest.mark.parametrize("name", ALARMS)
def test_a_section_gives_the_same_commands_as_its_alarm(name):
    assert commands(SECTIONS[name]) == commands(ALARMS[name].description("S")) != set()


def test_each_metric_is_listed_with_its_alarm():
    listed = re.findall(r"^\| `([A-Z]\w+)` \|.*\| `?([\w-]+)`? \|$", PAGE, re.MULTILINE)
    paged = {alarm.metric: name for name, alarm in ALARMS.items()}
    assert listed == [(metric, paged.get(metric, "none")) for metric in Metric]


def test_quarantine_names_both_of_its_causes():
    for text in (SECTIONS["quarantined"], ALARMS["quarantined"].meaning):
        assert re.findall(r"max_\w+", text) == ["max_attempts", "max_blocked_rows"]
