"""The demo as a user runs it, on a small table."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from pgdrain_cli.demo import game, verdict
from pgdrain_cli.main import pgdrain
from pgdrain_cli.sandbox.host import LOOPBACK, temporary_root
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture
def scratch():
    """The demo's TMPDIR. Unlike tmp_path, it is open to the account that runs Postgres."""
    with tempfile.TemporaryDirectory(dir=temporary_root()) as folder:
        Path(folder).chmod(0o755)
        yield Path(folder).resolve()


@contextmanager
def demo(scratch, *arguments, cwd=None, **variables):
    with subprocess.Popen(
        [sys.executable, "-Pm", "pgdrain_cli", "demo", *arguments],
        env=os.environ | {"TMPDIR": str(scratch)} | variables,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test run that was started in the background has inherited an order to ignore it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def parents():
    """Of every live process. A bare container has no `ps`."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, *_ = file.read_bytes().rpartition(b")")[2].split()
            if state != b"Z":
                found[int(file.parent.name)] = int(parent)
    return found


def descendants(pid):
    pairs, found = parents().items(), [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found[1:]


def test_it_passes_without_touching_what_the_environment_names(scratch, tmp_path):
    (tmp_path / "pgdrain.toml").write_text("not even TOML")
    with socket.create_server((LOOPBACK, 0)) as decoy:
        port = decoy.getsockname()[1]
        url = f"http://{LOOPBACK}:{port}"
        users_own = {
            "PGDRAIN_DSN": f"postgresql://{LOOPBACK}:{port}/production",
            "PGDRAIN_QUEUE_URL": f"{url}/123456789012/production",
            "PGHOSTADDR": LOOPBACK,
            "PGPORT": str(port),
            "PGSERVICE": "production",
            "PGOPTIONS": "-c default_transaction_read_only=on",
            "AWS_PROFILE": "production",
            "AWS_ENDPOINT_URL": url,
            "AWS_ENDPOINT_URL_SQS": url,
            "AWS_ENDPOINT_URL_S3": url,
            "http_proxy": url,
            "no_proxy": "",
            "NO_PROXY": "",
            "TZ": "Asia/Kathmandu",
        }
        with demo(scratch, "--rows", "20000", "--json", cwd=tmp_path, **users_own) as process:
            out, err = process.communicate()
        assert not select.select([decoy], [], [], 0)[0], "something connected"

    assert process.returncode == 0, err
    result = json.loads(out)
    assert result["tick"] == {"policy_runs": 1, "job_runs": 1}
    kill, repeat = result["kill"], result["repeat"]
    assert (kill["exit_code"], kill["range"]["state"]) == (-signal.SIGKILL, "done")
    assert (repeat["message_id"], repeat["changed"]) == (kill["message_id"], False)
    assert repeat["pid"] != kill["pid"]
    # 90 of 120 days, less the disputed 1% and the part of an hour since the slot.
    assert 14_830 <= result["receipt"]["rows_deleted"] <= 14_840
    drained, taken = result["receipt"]["rows_deleted"], result["mistake"]["rows_deleted"]
    *counts, live, archived, left = (row["sql"] for row in result["counts"])
    assert counts == [drained, 0, 0, 1, taken, taken]
    assert (live > 0, archived > 0, left) == (True, True, 0)
    assert 11_000 <= taken <= 11_500  # All but 3 months of 208 days.
    assert result["mistake"]["archive"]["location"].startswith("s3://game-archive/")
    purchases = result["purchases"]
    assert purchases["before"] == purchases["after"] != purchases["between"]
    assert err.count(purchases["before"]["checksum"][:16]) == 2
    assert "Every count agrees." in err
    assert max(map(len, err.splitlines())) <= 80
    assert not list(scratch.iterdir())


def test_it_fails_when_a_live_row_goes_or_a_restored_row_differs(monkeypatch):
    fill = game.fill

    def fill_with_harmful_triggers(connection, rows):
        fill(connection, rows)
        connection.execute(f"""
            create function take_the_newest() returns trigger language plpgsql as
                $$ begin delete from {game.TABLE} where id = {rows}; return null; end $$;
            create trigger sabotage after delete on {game.TABLE} for each row
                when (old.id = 1) execute function take_the_newest();
            create function lose_the_note() returns trigger language plpgsql as
                $$ begin update {game.PURCHASES} set gift_note = 'lost'
                         where id = (select max(id) from {game.PURCHASES}); return null; end $$;
            create trigger sabotage after delete on {game.PURCHASES} for each row
                when (old.id = 2) execute function lose_the_note()""")

    monkeypatch.setattr(game, "fill", fill_with_harmful_triggers)
    result = CliRunner().invoke(pgdrain, ["demo", "--rows", "1000"])

    assert result.exit_code == 1
    differing = [line[:22].strip() for line in result.stdout.splitlines() if "DIFFERS" in line]
    assert differing == ["rows deleted", "live rows lost", "SHA-256 of the rows"]
    assert "The purchases after the restore differ" in result.stdout
    assert "Live rows lost: pgdrain says 0, and SQL counts 1." in result.stdout
    assert "Every count agrees" not in result.stdout


@pytest.mark.parametrize(
    ("part", "wrong", "fault"),
    [
        ("receipt", {"rows_deleted": 8}, "Rows deleted: pgdrain says 8, and SQL counts 7."),
        ("receipt", {"state": "stalled"}, "The run of p is stalled."),
        ("job", {"state": "failed"}, "Reports written: pgdrain says 0, and SQL counts 1."),
        ("tick", {"policy_runs": 2}, "The repeated tick did not make exactly one run"),
        ("repeat", {"changed": True}, "The repeated message changed its range."),
        ("mistake", {"rows_deleted": 4}, "Purchases deleted: pgdrain says 4, and SQL counts 5."),
        ("restore", {"rows_restored": 4}, "Purchases restored: pgdrain says 4, and SQL counts 5."),
        ("restore", {"state": "failed"}, "The run of p is failed."),
        ("purchases", {"after": {"rows": 9, "checksum": "c"}}, "The purchases after the restore"),
        ("erasure", {"after": {"archive": 1}}, "Addresses left: pgdrain says 0, and SQL counts 1."),
        ("erasure", {"before": {"tables": 2, "archive": 1}}, "Erased from tables: pgdrain says 1,"),
    ],
)
def test_each_broken_promise_fails_it(part, wrong, fault):
    run = {"policy": "p", "state": "complete", "reason": None, "last_error": None}
    seen = {
        "receipt": run | {"rows_deleted": 7, "rows_blocked": 0},
        "job": run,
        "tick": {"policy_runs": 1, "job_runs": 1},
        "repeat": {"changed": False},
        "mistake": run | {"rows_deleted": 5},
        "restore": run | {"rows_restored": 5},
        "erasure": {
            "request": {
                "state": "erased",
                "tables": {"t": {"deleted": 1, "scrubbed_in_archives": 1}},
            },
            "before": {"tables": 1, "archive": 1},
            "after": {"tables": 0, "archive": 0},
        },
        "purchases": {
            "before": {"rows": 9, "checksum": "a"},
            "between": {"rows": 4, "checksum": "b"},
            "after": {"rows": 9, "checksum": "a"},
        },
    }
    counts = game.Count(expired=7, live=3, reports=0), game.Count(expired=0, live=3, reports=1)
    assert verdict.judge(seen, *counts)["passed"]

    judged = verdict.judge(seen | {part: seen[part] | wrong}, *counts)
    assert not judged["passed"]
    assert judged["faults"][0].startswith(fault)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_ctrl_c_leaves_no_process_and_no_file(scratch):
    with demo(scratch, "--rows", "20000") as process:
        assert any("SIGKILL" in line for line in iter(process.stdout.readline, ""))
        started = descendants(process.pid)
        os.killpg(process.pid, signal.SIGINT)
        _, err = process.communicate()

    # `python -m` ends by the signal itself if that struck within an `exec`. A shell shows 130 too.
    assert process.returncode in (130, -signal.SIGINT)
    assert err.strip() == "Stopped. The demo's servers and data are gone."
    assert len(started) >= 6  # three guardians, Postgres, moto and the trigger
    wait_until(lambda: parents().keys().isdisjoint(started), timeout=20)
    assert not list(scratch.iterdir())


def test_without_its_extra_it_says_what_to_install():
    script = "import sys; sys.modules['moto'] = None; from pgdrain_cli.main import main; main()"
    ran = subprocess.run([sys.executable, "-c", script, "demo"], capture_output=True, text=True)

    assert ran.returncode == 2
    assert ran.stderr.startswith("The demo needs moto")
    assert "pip install '.[demo]'" in ran.stderr


def test_other_commands_load_nothing_of_the_demo():
    script = (
        "import sys, pgdrain_cli.main as m; [*m.pgdrain.commands.values()]; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "pgdrain_cli.commands.demo" in loaded
    assert not {"pgdrain_cli.demo", "boto3", "moto"} & set(loaded)
