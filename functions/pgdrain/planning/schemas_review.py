"""The plans of many schemas as one, for a change review."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from pgdrain.config import Policy
from pgdrain.errors import Busy, Refused
from pgdrain.notices import Code, Notice
from pgdrain.planning import planner, review, schemas, weights
from pgdrain.planning.planner import Plan
from pgdrain.planning.progress import Progress
from pgdrain.store import Database
from pgdrain.tables.scope import Scope


def describe(
    db: Database, policy: Policy, scope: Scope, approved: bool, seconds: float, progress: Progress
) -> dict[str, Any]:
    """The totals are of all schemas, and the rest is of the one that has most to do.

    Once `seconds` have passed, it checks no further schema.
    """
    found, stop_at = schemas.find(db, policy), time.monotonic() + seconds
    lines: list[dict[str, Any]] = []
    alike: dict[tuple[str, str], list[Notice]] = defaultdict(list)
    weighed: list[weights.Weight] = []
    errors, progress = [], replace(progress, surveys=False)
    for name, made in schemas.plan_each(
        db, policy, scope, found, approved=approved, progress=progress
    ):
        if isinstance(made, Plan):
            notices = review.warnings(policy, made)
            weighed += made.weights
        elif made.code == Code.POLICIES_CLASH:  # The fault is the config's, not the schema's.
            raise made
        else:
            errors.append(made)
            notices = [_skipped(name, made)]
        lines.append(_line(name, made, notices))
        for notice in notices:
            alike[notice.code, _gist(notice, name)].append(notice)
        if time.monotonic() > stop_at and len(errors) < len(lines):
            break
    if not (planned := [line for line in lines if not line["refusal"]]):
        raise errors[0]
    name = max(planned, key=lambda line: (line["estimated_rows"], line["table_rows"]))["schema"]
    largest = planner.plan(db, policy, scope._replace(schema=name), approved=approved)
    notices = [*largest.survey.warnings, *map(_summed_up, alike.values())]
    notices += _unmatched(policy, [one.schema for one in found])
    if len(lines) < len(found):
        said = f"Only {len(lines):,} of its {len(found):,} schemas were checked in the time given."
        notices.append(Notice(Code.SCHEMAS_UNCHECKED, f"{said} Each run checks them all."))
    expired, rows = (sum(line[key] for line in planned) for key in ("estimated_rows", "table_rows"))
    held = [line["hold"] for line in planned if line["hold"]]
    return review.describe(policy, largest) | {
        "table": schemas.label(policy),
        "schemas": lines,
        "table_shown": largest.checked.target.label,
        "estimated_rows": expired,
        "table_rows": rows,
        "share": round(expired / max(rows, 1), 4),
        "hold": weights.hold_of_schemas(policy, held, weighed),
        **review.in_words(notices),
    }


def _unmatched(policy: Policy, found: list[str]) -> Iterator[Notice]:
    for pattern in policy.patterns:
        only_star = re.sub(r"[\[?]", r"[\g<0>]", pattern)
        if not any(fnmatchcase(schema, only_star) for schema in found):
            said = f'No schema that matches "{pattern}" has a table {policy.table}.'
            yield Notice(Code.PATTERN_UNMATCHED, f"{said} Check the pattern.")


def _line(name: str, made: Plan | Refused | Busy, notices: list[Notice]) -> dict[str, Any]:
    line = {"schema": name, "notices": [notice.as_json() for notice in notices]}
    if not isinstance(made, Plan):
        return line | {"refusal": str(made)}
    counts = {"estimated_rows": made.expired_rows, "table_rows": made.table_rows}
    return line | counts | {"refusal": None, "hold": made.hold}


def _skipped(name: str, error: Refused | Busy) -> Notice:
    if isinstance(error, Busy):
        return Notice(error.code, f"The schema {name} was not checked, because {error.cause}.")
    said = f"The schema {name} is refused, so a run would fail after draining the others."
    return replace(error.notice, text=f"{said} {error.notice.text}")


def _gist(notice: Notice, schema: str) -> str:
    """What stays of a notice without its schema and its figures."""
    name = rf'"?\b{re.escape(schema)}\b"?'
    return re.sub(rf"{name}|[\d,]", "", notice.text)


def _summed_up(notices: list[Notice]) -> Notice:
    if not notices[1:]:
        return notices[0]
    said = f"In {len(notices):,} schemas (`plan --json` lists each):"
    return replace(notices[0], text=f"{said} {notices[0].text}")
