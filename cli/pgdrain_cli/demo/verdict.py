"""Decides whether the demo passed, by comparing pgdrain's receipts with counts from plain SQL."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from pgdrain_cli.demo.game import Count


def judge(seen: dict[str, Any], before: Count, after: Count) -> dict[str, Any]:
    receipt, gone = seen["receipt"], before.expired + before.live - after.expired - after.live
    had, left, has = (seen["purchases"][when]["rows"] for when in ("before", "between", "after"))
    erased, took = seen["erasure"], Counter[str]()
    for fates in erased["request"]["tables"].values():
        took.update(fates)
    pairs = {
        "rows deleted": (receipt["rows_deleted"], gone),
        "expired rows left": (receipt["rows_blocked"], after.expired),
        "live rows lost": (0, before.live - after.live),
        "reports written": (int(seen["job"]["state"] == "complete"), after.reports),
        "purchases deleted": (seen["mistake"]["rows_deleted"], had - left),
        "purchases restored": (seen["restore"]["rows_restored"], has - left),
        "erased from tables": (took["deleted"] + took["scrubbed"], erased["before"]["tables"]),
        "erased from archive": (took["scrubbed_in_archives"], erased["before"]["archive"]),
        "addresses left": (0, sum(erased["after"].values())),
    }
    counts = [
        {"what": what, "pgdrain": said, "sql": found} for what, (said, found) in pairs.items()
    ]
    faults = [
        f"{what.capitalize()}: pgdrain says {said:,}, and SQL counts {found:,}."
        for what, (said, found) in pairs.items()
        if said != found
    ]
    faults += _other_faults(seen)
    return {"counts": counts, "faults": faults, "passed": not faults}


def _other_faults(seen: dict[str, Any]) -> Iterator[str]:
    for run in (seen["receipt"], seen["job"], seen["mistake"], seen["restore"]):
        if run["state"] != "complete":
            why = run["reason"] or run["last_error"] or ""
            yield f"The run of {run['policy']} is {run['state']}. {why}".strip()
    if set(seen["tick"].values()) != {1}:
        yield "The repeated tick did not make exactly one run for each schedule."
    if seen["repeat"]["changed"]:
        yield "The repeated message changed its range."
    if (request := seen["erasure"]["request"])["state"] != "erased":
        yield f"The request to erase is {request['state']}. {request['reason'] or ''}".strip()
    purchases = seen["purchases"]
    if purchases["between"] == purchases["before"]:
        yield "The mistaken policy deleted nothing, so the restore proves nothing."
    if purchases["after"] != purchases["before"]:
        yield "The purchases after the restore differ from those before the mistake."
