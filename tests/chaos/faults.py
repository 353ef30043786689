"""Every kind of fault. Each returns only once it has landed in mid-drain, or raises Missed."""

import os
import signal
import time
from functools import partial

from tests.chaos.archives import FILE, MANIFEST
from tests.chaos.rig import OVERDUE_SECONDS, Missed
from tests.chaos.s3_proxy import ERRORS
from tests.support.waiting import wait_until


def kill(point, rig, chance):
    with rig.hold(point) as held:
        os.kill(held.pid, signal.SIGKILL)


def kill_at_any_instant(rig, chance):
    with rig.hold("before_batch") as held:
        held.release()
        time.sleep(chance.uniform(0, 0.02))
        os.kill(held.pid, signal.SIGKILL)


def freeze(point, rig, chance):
    """The frozen worker wakes at the worst moment: just as another has claimed its range."""
    with rig.hold(point) as frozen, rig.trap(f"before_ack-pid-{frozen.pid}") as finished:
        os.kill(frozen.pid, signal.SIGSTOP)
        try:
            with rig.hold(
                f"before_batch-range-{frozen.range_id}",
                still_possible=lambda: rig.range(frozen.range_id)[0] != "done",
            ):
                frozen.release()
                os.kill(frozen.pid, signal.SIGCONT)
                rig.wait_for(lambda: finished.held() or rig.range(frozen.range_id)[0] != "leased")
        finally:
            os.kill(frozen.pid, signal.SIGCONT)


def terminate_backends(rig, chance):
    """That of a worker which is about to commit, or those of the trigger and every worker."""
    with rig.hold("before_commit") as held:
        query = """select count(*) filter (where pg_terminate_backend(pid)) from pg_stat_activity
                   where application_name like %s"""
        if not rig.project.value(query, chance.choice([f"chaos-{held.pid}", "chaos-%"])):
            raise Missed


def restart(mode, rig, chance, points=("before_commit", "after_commit")):
    with rig.hold(chance.choice(points)):
        rig.project.admin.close()
        rig.project.postgres.restart(mode)


def lose_message(rig, chance):
    _delete(rig, rig.take_messages())


def repeat_message(rig, chance):
    """The copies lie side by side, so that workers race for the range."""
    messages = rig.take_messages()
    _send(rig, messages * chance.randint(2, 4))
    _delete(rig, messages)


def delay_message(rig, chance):
    """Sometimes for so long that its range is published again first."""
    [message] = rig.take_messages()
    rig.sqs.change_message_visibility(
        QueueUrl=rig.queues.url,
        ReceiptHandle=message["ReceiptHandle"],
        VisibilityTimeout=chance.randint(1, 2 * OVERDUE_SECONDS),
    )


def reorder_messages(rig, chance):
    messages = rig.take_messages(least=2, most=10)
    _send(rig, messages[::-1])
    _delete(rig, messages)


def refuse(statuses, rig, chance):
    """It lasts until a worker has given up, and sometimes until the spool is full."""
    status, is_short = chance.choice(statuses), chance.choice([True, False])
    query = """select error ~ %s and (%s or waiting_on ~ 'spool is full' or opened_at is null
                                      or is_drained)
               from pgdrain.archives join pgdrain.runs on id = run_id where id = %s"""
    with rig.proxy.catching(status) as caught:
        rig.wait_for(
            lambda: caught and rig.project.value(query, ERRORS[status], is_short, rig.run_id)
        )


def spoil(how, ending, rig, chance):
    """It meets one request, which boto3 repeats, or two, after which pgdrain has to."""
    times = chance.randint(1, 2)
    with rig.proxy.catching(how, ending, most=times) as caught:
        rig.wait_for(lambda: len(caught) == times)


def spoil_downloads(how, rig, chance):
    with rig.proxy.catching(how, most=2) as caught:
        rig.wait_for(lambda: len(caught) == 2)


def kill_in_upload(point, ending, rig, chance):
    with rig.hold_request(point, ending) as held:
        os.kill(held.pid, signal.SIGKILL)
        held.drop()


def delay_upload(rig, chance):
    """The file is stored only once another worker has taken over, and written it too."""
    query = "select count(*) from pgdrain.archive_files where run_id = %s and %s like '%%/' || path"
    with rig.hold_request("before_store", FILE) as held:
        rig.wait_for(lambda: rig.project.value(query, rig.run_id, held.key))
    wait_until(held.ended.is_set)


def delay_first_manifest(rig, chance):
    """Its worker is killed, and it is stored only after the run has ended."""
    with rig.hold_request("before_store", MANIFEST) as held:
        os.kill(held.pid, signal.SIGKILL)
        held.outlasts_block = True
        rig.late_requests.append(held)


def delay_last_manifest(rig, chance):
    """It is stored after the run has ended, and its worker is killed before it can mend that."""
    with rig.hold_request("before_store", MANIFEST) as held:
        os.kill(held.pid, signal.SIGSTOP)
        try:
            rig.finish()
        finally:
            os.kill(held.pid, signal.SIGKILL)
    wait_until(held.ended.is_set)


def _send(rig, messages):
    entries = [{"Id": str(n), "MessageBody": message["Body"]} for n, message in enumerate(messages)]
    rig.sqs.send_message_batch(QueueUrl=rig.queues.url, Entries=entries)


def _delete(rig, messages):
    for message in messages:
        rig.sqs.delete_message(QueueUrl=rig.queues.url, ReceiptHandle=message["ReceiptHandle"])


FAULTS = {
    "SIGKILL before the commit": partial(kill, "before_commit"),
    "SIGKILL after the commit": partial(kill, "after_commit"),
    "SIGKILL before the acknowledgement": partial(kill, "before_ack"),
    "SIGKILL at any instant of a batch": kill_at_any_instant,
    "SIGKILL of the trigger before a send": partial(kill, "before_send"),
    "SIGKILL of the trigger after a send": partial(kill, "after_send"),
    "SIGSTOP past the lease, in a batch": partial(freeze, "before_commit"),
    "SIGSTOP past the lease, between batches": partial(freeze, "after_commit"),
    "backends terminated": terminate_backends,
    "Postgres restarted": partial(restart, "fast"),
    "Postgres crashed and recovered": partial(restart, "immediate"),
    "message lost": lose_message,
    "message repeated": repeat_message,
    "message delayed": delay_message,
    "messages reordered": reorder_messages,
}
S3_FAULTS = {
    "S3 answers 5xx for a while": partial(refuse, [500, 503]),
    "S3 answers 403 for a while": partial(refuse, [403]),
    "PUT stored and never answered": partial(spoil, "unanswered", FILE),
    "PUT cut in its body": partial(spoil, "cut", FILE),
    "PUT of a file held past the lease": delay_upload,
    "SIGKILL before a PUT is stored": partial(kill_in_upload, "before_store", FILE),
    "SIGKILL after a PUT is stored": partial(kill_in_upload, "after_store", FILE),
}
# A manifest is written first and last, so these can only begin or end a round.
FIRST_FAULTS = {"first manifest held past the run": delay_first_manifest}
LAST_FAULTS = {
    "last manifest held past the run": delay_last_manifest,
    "last manifest stored and never answered": partial(spoil, "unanswered", MANIFEST),
    "SIGKILL before the last manifest is stored": partial(kill_in_upload, "before_store", MANIFEST),
    "SIGKILL after the last manifest is stored": partial(kill_in_upload, "after_store", MANIFEST),
}
DOWNLOAD_FAULTS = {
    "GET answered with 5xx": partial(spoil_downloads, 503),
    "GET cut in its body": partial(spoil_downloads, "cut"),
}
# A worker archives a detached partition outside any range, and an expiry counts no rows.
BETWEEN_FILES = {
    "Postgres crashed between two files": partial(restart, "immediate", points=["after_commit"])
}
DELETE_FAULTS = {
    "SIGKILL before a file is removed": partial(kill_in_upload, "before_store", FILE),
    "SIGKILL after a file is removed": partial(kill_in_upload, "after_store", FILE),
    "SIGKILL after the manifest is removed": partial(kill_in_upload, "after_store", MANIFEST),
}
ALL_FAULTS = FAULTS | S3_FAULTS | FIRST_FAULTS | LAST_FAULTS | DOWNLOAD_FAULTS
ALL_FAULTS |= BETWEEN_FILES | DELETE_FAULTS
# A restore may be a single range, so it has no messages to spare. A freeze in a batch is left out
# too, because the trap would hold it until its statement times out, which takes two minutes.
IN_A_RESTORE = (
    "SIGKILL before the commit",
    "SIGKILL after the commit",
    "SIGSTOP past the lease, between batches",
    "backends terminated",
    "Postgres crashed and recovered",
    *DOWNLOAD_FAULTS,
)
