"""The demo's steps, in order. Every line that it prints reports something that it observed."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from pgdrain import config
from pgdrain.errors import PgdrainError, count
from pgdrain.operations import perform
from pgdrain.operations.apply import apply
from pgdrain_cli.demo import game, verdict
from pgdrain_cli.demo.screen import Screen
from pgdrain_cli.demo.services import BUCKET, WORKERS, Services, find_note, set_up

Facts = dict[str, Any]
_STALL_SECONDS = 180


def play(rows: int, screen: Screen) -> Facts:
    with ExitStack() as stack:
        with screen.busy("Starting Postgres and moto. The first time, this downloads Postgres."):
            services = stack.enter_context(set_up())
        version = services.postgres.version
        screen.title(
            "pgdrain demo",
            f"the real Lambda handlers, on a throwaway Postgres {version} and moto",
        )
        slot = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
        before = _prepare(services, screen, rows, slot)
        seen: Facts = {"rows": rows, "tick": _tick_twice(services, screen)}
        seen["kill"] = _kill_a_worker(services, screen)
        seen["repeat"] = _drain(services, screen, seen["kill"])
        seen["receipt"], seen["job"] = _receipt(services, game.POLICY), _receipt(services, game.JOB)
        seen["purchases"] = {"before": asdict(game.fingerprint(services.sql))}
        seen["mistake"] = _make_a_mistake(services, screen, slot)
        seen["purchases"]["between"] = asdict(game.fingerprint(services.sql))
        seen["restore"] = _restore(services, screen)
        seen["purchases"]["after"] = asdict(game.fingerprint(services.sql))
        seen["erasure"] = _erase(services, screen, seen["mistake"]["archive"]["location"])
        result = seen | verdict.judge(seen, before, game.count(services.sql, slot))
    screen.ending(result)
    return result


def _prepare(services: Services, screen: Screen, rows: int, slot: datetime) -> game.Count:
    with screen.busy(f"Writing {rows:,} match events."):
        game.fill(services.sql, rows)
        before = game.count(services.sql, slot)
    screen.say("table", f"{game.TABLE} holds {rows:,} rows from the last {game.DAYS} days.")
    _apply(services, game.config(slot))
    services.sql.execute("update pgdrain.cron_schedules set next_run_at = %s", [slot])
    screen.say("policy", f"{game.POLICY} keeps {game.KEEP_DAYS} days, and every disputed match.")
    screen.say("job", f"{game.JOB} is due too, and shares the queue.")
    return before


def _apply(services: Services, text: str) -> None:
    path = services.guardian.folder / "pgdrain.toml"
    path.write_text(text)
    apply(services.db, config.load(path))


def _tick_twice(services: Services, screen: Screen) -> Facts:
    with screen.busy("Delivering the same tick twice."):
        trigger = services.start("trigger")
        trigger.wait_until(lambda: bool(find_note(trigger, deliveries=2)))
    names = [name for (name,) in services.sql.execute("select name from pgdrain.runs")]
    drains, jobs = names.count(game.POLICY), names.count(game.JOB)
    made = f"{count(drains, 'run')} of the policy and {jobs} of the job"
    screen.say("tick", f"Delivered twice. It made {made}.")
    return {"policy_runs": drains, "job_runs": jobs}


def _kill_a_worker(services: Services, screen: Screen) -> Facts:
    with screen.busy("Waiting for a worker to commit its first range."):
        worker = services.start("worker-to-kill")
        worker.wait_until(lambda: bool(find_note(worker, acknowledged=False)))
    note = find_note(worker, acknowledged=False) or {}
    facts = note | {"exit_code": services.kill(worker), "range": _range(services, note["range_id"])}
    screen.say(
        "SIGKILL",
        f"Worker {worker.pid} committed range {note['range_id']} "
        f"({count(note['rows_deleted'], 'row')}), and was killed before it could acknowledge "
        "the message.",
    )
    return facts


def _drain(services: Services, screen: Screen, kill: Facts) -> Facts:
    """Runs workers until both runs have stopped and the killed worker's message has come back."""
    workers = [services.start("worker") for _ in range(WORKERS)]
    repeat = None
    with screen.bar("drain") as show:
        for receipt in _watch(services, game.POLICY):
            show(receipt)
            notes = (find_note(worker, message_id=kill["message_id"]) for worker in workers)
            if not repeat and (note := next(filter(None, notes), None)):
                repeat = note | {"changed": _range(services, note["range_id"]) != kill["range"]}
                effect = "It CHANGED the range." if repeat["changed"] else "It changed nothing."
                screen.say("repeat", f"SQS gave that message to worker {note['pid']}. {effect}")
            if repeat and _has_stopped(receipt) and _has_stopped(_receipt(services, game.JOB)):
                break
    assert repeat  # `_watch` never ends without an error.
    return repeat


def _make_a_mistake(services: Services, screen: Screen, slot: datetime) -> Facts:
    with screen.busy("Running a policy that has a mistake in it."):
        _apply(services, game.config(slot) + game.mistaken_policy(f"s3://{BUCKET}/pgdrain"))
        receipt = _finish(services, perform(services.db, "start", {"name": game.MISTAKE}))
    screen.say(
        "mistake",
        f'{game.MISTAKE} says keep = "{game.MISTAKEN_KEEP}", where "{game.MEANT_KEEP}" was meant. '
        f"It deleted {count(receipt['rows_deleted'], 'purchase')}, and archived them in S3.",
    )
    return receipt


def _restore(services: Services, screen: Screen) -> Facts:
    with screen.busy("Restoring them from the archive."):
        receipt = _finish(services, perform(services.db, "restore", {"run": game.MISTAKE}))
    back = count(receipt["rows_restored"], "row")
    screen.say("restore", f"`pgdrain restore {game.MISTAKE}` put {back} back.")
    return receipt


def _erase(services: Services, screen: Screen, archive: str) -> Facts:
    with screen.busy("Erasing one player."):
        before = game.mentions(services.sql, archive)
        asked = perform(services.db, "erase", {"subject": "player", "keys": [str(game.PLAYER)]})
        _finish(services, asked["requests"][0])
        (request,) = perform(services.db, "erasures.list", {})
    screen.say(
        "erase",
        f"`pgdrain erase player {game.PLAYER}` went after their address, which stood in "
        f"{count(before['tables'], 'row')} of the tables and {before['archive']:,} of the archive.",
    )
    return {"request": request, "before": before, "after": game.mentions(services.sql, archive)}


def _finish(services: Services, begun: Facts) -> Facts:
    """Waits while the trigger and the workers, which are still running, do a run."""
    return next(filter(_has_stopped, _watch(services, str(begun["run_id"]))))


def _watch(services: Services, run: str) -> Iterator[Facts]:
    """Polls a run's receipt. Fails if no row has been deleted or restored for `_STALL_SECONDS`."""
    moved, moved_at = 0, time.monotonic()
    while time.monotonic() < moved_at + _STALL_SECONDS:
        services.require_running()
        receipt = _receipt(services, run)
        if (rows := receipt["rows_deleted"] + receipt["rows_restored"]) != moved:
            moved, moved_at = rows, time.monotonic()
        yield receipt
        time.sleep(0.1)
    raise PgdrainError(
        f"The demo made no progress for {_STALL_SECONDS} seconds, and gave up. Check that this "
        "machine has memory and disk to spare, or try fewer --rows."
    )


def _receipt(services: Services, name: str) -> Facts:
    receipt: Facts = perform(services.db, "status", {"run": name})
    return receipt


def _has_stopped(receipt: Facts) -> bool:
    return receipt["state"] not in ("running", "draining")


def _range(services: Services, range_id: int) -> Facts:
    [(row,)] = services.sql.execute(
        "select jsonb_build_object('state', state, 'rows_deleted', rows_deleted, 'token', token,"
        " 'checkpoint_at', checkpoint_at) from pgdrain.ranges where id = %s",
        [range_id],
    )
    return dict(row)
