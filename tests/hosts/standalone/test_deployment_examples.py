"""The examples for Prometheus, systemd and Kubernetes, held against the product."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from psycopg.conninfo import make_conninfo

from pgdrain.config import Config, Limits
from pgdrain.config.models import Member
from pgdrain.hosts.standalone.exporter import name_of
from pgdrain.signals import Metric
from pgdrain_cdk.alarms import DEAD_LETTERS, MESSAGE_AGE, alarms
from pgdrain_cli.commands.worker import worker
from tests.hosts.standalone import promtool
from tests.infra import tls

EXAMPLES = Path(__file__).parents[3] / "examples"
UNIT = (EXAMPLES / "systemd/pgdrain.service").read_text()
(GROUP,) = yaml.safe_load((EXAMPLES / "prometheus/alerts.yml").read_text())["groups"]
RULES = {rule["labels"]["alarm"]: rule for rule in GROUP["rules"]}
FLEET = Config(databases={"eu": Member(Limits())})
ALARMS = {a.name: a for a in alarms(FLEET) if a.metric not in (DEAD_LETTERS, MESSAGE_AGE)}


def listens_on(words):
    program, command, *options = words
    assert (Path(program).name, command) == ("pgdrain", "worker")
    return worker.make_context(command, options).params["listen"]


def test_each_alarm_that_is_not_about_sqs_has_a_rule():
    assert [rule["labels"]["alarm"] for rule in GROUP["rules"]] == list(ALARMS)


@pytest.mark.parametrize("name", ALARMS)
def test_a_rule_has_the_metric_threshold_and_delay_of_its_alarm(name):
    alarm, rule = ALARMS[name], RULES[name]
    metric, minutes = name_of(Metric(alarm.metric)), int(rule.get("for", "0m").removesuffix("m"))
    assert Config().aws.tick.seconds == 60
    if alarm.heartbeat:
        increase = f'increase({metric}_total{{job="pgdrain"}}[{alarm.periods - minutes}m])'
        assert rule["expr"] == f"(sum({increase}) or vector(0)) < {alarm.threshold}"
    else:
        # A database is down only if it is so for every worker.
        among = "min" if name == "database-down" else "max"
        assert rule["expr"] == f"{among} by (job, database) ({metric}) > {alarm.threshold}"
        assert minutes == (alarm.periods if alarm.periods > 1 else 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", ["check rules alerts.yml", "check config prometheus.yml", "test rules alerts_test.yml"]
)
def test_promtool_accepts_the_rules(postgres, words):
    program = promtool.find(cache=postgres.program("postgres").parents[3])
    subprocess.run([program, *words.split()], cwd=EXAMPLES / "prometheus", check=True)


def test_prometheus_scrapes_the_address_on_which_the_unit_listens():
    (job,) = yaml.safe_load((EXAMPLES / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    address = listens_on(shlex.split(re.search("^ExecStart=(.*)", UNIT, re.MULTILINE)[1]))
    assert job == {"job_name": "pgdrain", "static_configs": [{"targets": [address]}]}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="It needs systemd.")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "pgdrain.service"
    unit.write_text(UNIT.replace("/opt/pgdrain/bin", str(Path(sys.executable).parent)))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # A key that it does not know is only a warning, and it may also warn about other units.
    assert (done.returncode, "pgdrain.service" in done.stderr) == (0, False), done.stderr


def test_kubernetes_probes_and_serves_the_port_on_which_the_worker_listens():
    deployment, service = yaml.safe_load_all((EXAMPLES / "kubernetes/pgdrain.yaml").read_text())
    pod = deployment["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    (port,) = container["ports"]
    assert listens_on(container["command"]) == f"0.0.0.0:{port['containerPort']}"
    assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": port["name"]}
    assert service["spec"]["ports"][0]["targetPort"] == port["name"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]


def unit_variables():
    lines = re.findall("^Environment=(.*)", UNIT, re.MULTILINE)
    return dict(word.split("=") for line in lines for word in shlex.split(line))


def pod_variables():
    deployment, _ = yaml.safe_load_all((EXAMPLES / "kubernetes/pgdrain.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    variables = {one["name"]: one["value"] for one in container["env"] if "value" in one}
    mounts = {one["name"]: one["mountPath"] for one in container["volumeMounts"]}
    (volume,) = (one for one in pod["volumes"] if "secret" in one)
    (item,) = volume["secret"]["items"]
    assert variables["PGSSLROOTCERT"] == f"{mounts[volume['name']]}/{item['path']}"
    return variables


def test_the_units_home_is_a_folder_that_systemd_leaves_open():
    state = re.search("^StateDirectory=(.*)", UNIT, re.MULTILINE)[1]
    assert unit_variables()["HOME"] == f"/var/lib/{state}"


@pytest.mark.slow
@pytest.mark.parametrize("variables", [unit_variables, pod_variables])
def test_an_example_connects_over_verified_tls_or_not_at_all(project, tmp_path, variables):
    def apply(dsn):
        moved = {"PGSSLROOTCERT": str(tmp_path / "root.crt"), "HOME": str(tmp_path)}
        return project.pgdrain("apply", "--dsn", dsn, env=variables() | moved)

    def address(server, database):
        place = {"host": "localhost", "hostaddr": "127.0.0.1", "port": server.port}
        return make_conninfo(**place, dbname=database, user="app", password=tls.PASSWORD)

    project.configure()
    (tmp_path / "root.crt").write_bytes((ca := tls.authority()).pem)
    plain = address(project.postgres, project.database)
    refused = apply(plain)
    assert (refused.returncode, "SSL was required" in refused.stderr) == (1, True)
    assert apply(f"{plain} sslmode=disable").returncode == 0
    with tls.tls_postgres(ca) as server:
        assert apply(address(server, "app")).returncode == 0
