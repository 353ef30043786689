"""A policy's plan, for a change review. docs/reference.md explains each field."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial

from msgspec import Struct

from pgdrain.config.models import Policy, matches
from pgdrain.errors import Busy, Code, Notice, Refused
from pgdrain.rows import schemas, scrubbing
from pgdrain.rows.actions.remove_partition import RemovePartition
from pgdrain.rows.schemas import Schemas, Scope
from pgdrain.store import Database
from pgdrain.tasks.drain.planning import planner, review, space, survey, weights
from pgdrain.tasks.drain.planning.progress import Progress


class PlannedTable(Struct):
    table: str
    walk: str
    why: str
    estimated_rows: int
    ranges: int


class PlannedSchema(Struct):
    schema: str
    notices: list[Notice]
    refusal: str | None = None
    estimated_rows: int = 0
    table_rows: int = 0
    hold: str | None = None


class Description(Struct, kw_only=True, tag_field="outcome", tag="planned"):
    """Under `schemas`, the totals are of them all, and the rest is of `table_shown`."""

    policy: str
    refusal: None = None
    cutoff: datetime
    table: str
    table_shown: str
    column: str | None
    expression: str | None
    examples: list[survey.Example]
    keep: str
    keep_last: int | None
    per: list[str]
    scrub: list[dict[str, str | None]]
    schemas: list[PlannedSchema] | None
    enabled: bool
    archive: str | None
    archive_keep: str | None
    move_to: str | None
    pace: str
    window: str | None
    estimated_rows: int
    table_rows: int
    share: float
    freed_bytes: int | None
    hold: str | None
    walk: str | None
    tables: list[PlannedTable]
    partitions_pruned: int
    sql: str
    cascades: list[str]
    family: list[survey.Branch]
    exemptions: list[dict[str, str]]
    warnings: list[str]
    notices: list[Notice]


def describe(
    db: Database,
    name: str,
    policy: Policy,
    scope: Scope,
    config: dict[str, Policy],
    approved: bool = False,
    seconds: float = 120,
) -> Description:
    """Once `seconds` have passed, it checks no further schema."""
    found, stop_at = Schemas(db, policy), time.monotonic() + seconds
    progress = Progress(policies=config if policy.enabled else {})
    planner_of = partial(planner.Planner, db, policy, progress=progress)
    lines, errors, weighed = [], [], list[weights.Weight]()
    shown, largest = "", None  # the schema that has most to do
    for schema, made in found.each(scope, lambda own: planner_of(own).plan(approved)):
        if isinstance(made, planner.Plan):
            own = made.expired_rows, made.table_rows
            lines.append(
                PlannedSchema(schema, review.warnings(policy, made), None, *own, made.hold)
            )
            weighed += made.weights
            if not largest or own > (largest.expired_rows, largest.table_rows):
                shown, largest = schema, made
        elif made.code == Code.POLICIES_CLASH:  # The fault is the config's, not the schema's.
            raise made
        else:
            errors.append(made)
            lines.append(PlannedSchema(schema, [_skipped(schema, made)], str(made)))
        if largest and time.monotonic() > stop_at:
            break
    if not largest:
        raise errors[0]
    surveyed = planner_of(scope._replace(schema=shown or None)).survey(
        largest.checked, largest.walked
    )
    notices = [*surveyed.warnings, *_summed_up(lines), *_left_out(policy, found.names, len(lines))]
    checked, target = largest.checked, largest.checked.target
    expired, rows = sum(one.estimated_rows for one in lines), sum(one.table_rows for one in lines)
    # The other schemas are taken to be like the largest.
    freed = space.freed_bytes(db, policy, largest, surveyed)
    exempt = dict.fromkeys((one.label, one.column) for one in checked.holds.in_force())
    return Description(
        policy=name,
        cutoff=scope.cutoff,
        table=schemas.label(policy) or target.label,
        table_shown=target.label,
        column=target.column or None,
        expression=policy.expression,
        examples=surveyed.examples,
        keep=str(policy.keep),
        keep_last=policy.keep_last,
        per=[one.column for one in target.newest.per] if target.newest else [],
        scrub=list(map(scrubbing.shown, target.scrub)),
        schemas=lines if policy.schemas else None,
        enabled=policy.enabled,
        archive=policy.archive,
        archive_keep=str(policy.archive_keep) if policy.archive_keep else None,
        move_to=policy.move_to,
        pace=policy.pace,
        window=policy.window and f"{policy.window} {policy.timezone}",
        estimated_rows=expired,
        table_rows=rows,
        share=round(expired / max(rows, 1), 4),
        freed_bytes=freed and round(freed * expired / max(largest.expired_rows, 1)),
        hold=weights.hold_of_schemas(policy, [one.hold for one in lines if one.hold], weighed),
        walk=", ".join(sorted({table.walk for table, _ in largest.tables()})) or None,
        tables=[
            PlannedTable(one.label, one.walk, one.why, one.estimated_rows, len(bounds))
            for one, bounds in largest.tables()
        ],
        partitions_pruned=len(checked.tree.pruned),
        sql=";\n".join(_statements(largest)),
        cascades=checked.cascades,
        family=survey.tree(checked.family, surveyed.rows),
        exemptions=[{"table": table, "column": column} for table, column in exempt],
        warnings=list(map(str, notices)),
        notices=notices,
    )


def _statements(plan: planner.Plan) -> Iterator[str]:
    tree = plan.checked.tree
    for table, (partition, _) in zip(plan.whole, tree.whole, strict=True):
        action = RemovePartition(drops=table.walk == "drop")
        detach, *drop = action.statements(tree.labels[partition.parent or 0], table.label)
        when = "-- Once its rows are in the archive:\n" * bool(plan.checked.target.sink)
        yield from [detach, *(when + text for text in drop)]
    yield from {one.plan.walk: one.example for one in reversed(plan.walked)}.values()


def _skipped(name: str, error: Refused | Busy) -> Notice:
    if isinstance(error, Busy):
        return Notice(error.code, f"The schema {name} was not checked, because {error.cause}.")
    said = f"The schema {name} is refused, so a run would fail after draining the others."
    return replace(error.notice, text=f"{said} {error.notice.text}")


def _summed_up(lines: list[PlannedSchema]) -> Iterator[Notice]:
    """Each schema's first notice with a code stands for all others' first, and so on."""
    alike = defaultdict(list)
    for line in lines:
        met = Counter[str]()
        for notice in line.notices:
            met[notice.code] += 1
            alike[notice.code, met[notice.code]].append(notice)
    for first, *more in alike.values():
        said = f"In {len(more) + 1:,} schemas (`plan --json` lists each). In the first:"
        yield replace(first, text=f"{said} {first.text}") if more else first


def _left_out(policy: Policy, found: list[str], checked: int) -> Iterator[Notice]:
    for pattern in policy.patterns:
        if not any(matches(pattern, schema) for schema in found):
            said = f'No schema that matches "{pattern}" has a table {policy.table}.'
            yield Notice(Code.PATTERN_UNMATCHED, f"{said} Check the pattern.")
    if checked < len(found):
        said = f"Only {checked:,} of its {len(found):,} schemas were checked in the time given."
        yield Notice(Code.SCHEMAS_UNCHECKED, f"{said} Each run checks them all.")
