"""`pgdrain worker` on a control schema that is newer than it knows."""

import signal

import pytest

from pgdrain_cli.sandbox.host import LOOPBACK, free_port
from tests.hosts.standalone.test_listening import get, scrape
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

MIGRATE = "insert into pgdrain.migrations values (999, 999)"


def test_a_running_worker_exits_and_says_to_upgrade(project):
    project.apply()
    worker = project.spawn("worker")
    wait_until(lambda: project.do("status")["last_tick"])
    project.sql(MIGRATE)
    _, log = worker.communicate(timeout=60)
    assert (worker.returncode, log.endswith("Upgrade pgdrain.\n")) == (2, True)


@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_worker_that_listens_stays_up_to_raise_the_alert(project, from_the_start):
    project.apply()
    if from_the_start:
        project.sql(MIGRATE)
    worker = project.spawn("worker", "--listen", f"{LOOPBACK}:{(port := free_port())}")
    assert "listening" in worker.stderr.readline()
    if not from_the_start:
        wait_until(lambda: get(port, "/healthz")[0] == 200)
        assert scrape(port)["pgdrain_code_too_old", None] == 0
        project.sql(MIGRATE)

    assert "Upgrade pgdrain" in next(line for line in worker.stderr if "code too old" in line)
    assert scrape(port)["pgdrain_code_too_old", None] == 1
    status, text = get(port, "/healthz")
    assert (status, "older than the control schema" in text) == (503, True)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(timeout=60) == 2
