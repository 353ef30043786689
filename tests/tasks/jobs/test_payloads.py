import json

import psycopg
import pytest

from pgdrain.config.models import MAX_PAYLOAD_BYTES
from pgdrain.errors import Refused
from tests.support.jobs import hour

ODD = {
    'it\'s "quoted"': "100% %s %(x)s {0} $$ \\ \\u0000 '; drop table effects; --\n\t",
    "größe": ["日本語", "🙂", 1.5, 2**62, True, []],
    "deep": {"er": {}},
}


def of_size(size):
    return {"a": "é" + "x" * (size - len('{"a": "é"}'.encode()))}


@pytest.mark.parametrize("work", [{}, {"handler": "tasks:mark"}], ids=["sql", "handler"])
@pytest.mark.slow
def test_payloads_arrive_unchanged_from_the_config_and_from_rows(jobs, pipeline, work):
    jobs.handlers()
    jobs.hourly(payload=ODD, **work)
    own = {"largest": of_size(MAX_PAYLOAD_BYTES), "odd": [ODD]}
    for name, payload in own.items():
        jobs.insert(name, payload=json.dumps(payload))
    jobs.insert("inherits")
    jobs.go_to(hour(1))
    pipeline.tick()
    pipeline.work()
    arrived = jobs.project.rows("select payload from effects order by length(payload::text)")
    assert arrived == [(ODD,), (ODD,), (own["odd"],), (own["largest"],)]


def test_config_and_table_refuse_a_payload_one_byte_past_the_same_limit(jobs):
    jobs.hourly(payload=of_size(MAX_PAYLOAD_BYTES))
    with pytest.raises(Refused, match=r"\[jobs.j\] payload: is 65,537 bytes.*limit is 65,536"):
        jobs.define(payload=of_size(MAX_PAYLOAD_BYTES + 1))
    with pytest.raises(psycopg.errors.CheckViolation, match="payload_is_at_most_64_kib"):
        jobs.insert("big", payload=json.dumps(of_size(MAX_PAYLOAD_BYTES + 1)))


def test_run_keeps_the_payload_that_its_slot_had(jobs):
    jobs.hourly(payload={"n": 1})
    jobs.tick_at(hour(1))
    jobs.define(schedule="@hourly", payload={"n": 2})
    jobs.work()
    jobs.tick_at(hour(2))
    jobs.work()
    assert jobs.effects("payload") == [{"n": 1}, {"n": 2}]


def test_apply_compares_payloads_as_json(jobs):
    jobs.define(payload={"on": 1, "huge": 1e300})
    assert jobs.define(payload={"huge": 1e300, "on": 1})["changed"] == []
    assert jobs.define(payload={"huge": 1e300, "on": True})["changed"] == ["j"]
