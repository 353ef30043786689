"""A plan in words, for a change review."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from psycopg import sql

from pgdrain.config import Policy
from pgdrain.cron import Cron
from pgdrain.cron.window import Window
from pgdrain.notices import Code, Notice, first_few
from pgdrain.planning import survey
from pgdrain.planning.analysis import Analysis, estimate
from pgdrain.planning.planner import Plan
from pgdrain.tables import conditions, indexes
from pgdrain.tables.filters.unscrubbed import differs
from pgdrain.tables.predicate import filter_keys
from pgdrain.tables.target import Target

_IS_TEXT = re.compile(r"(text|character varying(\(\d+\))?)$")


def describe(policy: Policy, plan: Plan) -> dict[str, Any]:
    tables = [
        {"table": table.label, "walk": table.walk, "why": table.why}
        | {"estimated_rows": table.estimated_rows, "ranges": len(bounds)}
        for table, bounds in plan.tables()
    ]
    examples = {one.plan.walk: one.example for one in reversed(plan.walked)}
    notices, newest = warnings(policy, plan), plan.checked.target.newest
    exempt = dict.fromkeys((one.label, one.column) for one in plan.checked.holds.in_force())
    return {
        "table": plan.checked.target.label,
        "column": plan.checked.target.column or None,
        "expression": policy.expression,
        "examples": [one._asdict() for one in plan.survey.examples],
        "keep_last": policy.keep_last,
        "per": [one.column for one in newest.per] if newest else [],
        "scrub": [{"column": one.column, "value": one.value} for one in plan.checked.target.scrub],
        "schemas": None,
        "keep": str(policy.keep),
        "enabled": policy.enabled,
        "archive": policy.archive,
        "pace": policy.pace,
        "window": policy.window and f"{policy.window} {policy.timezone}",
        "estimated_rows": plan.expired_rows,
        "table_rows": plan.table_rows,
        "share": round(plan.expired_rows / max(plan.table_rows, 1), 4),
        "hold": plan.hold,
        "walk": ", ".join(sorted({table.walk for table, _ in plan.tables()})) or None,
        "tables": tables,
        "partitions_pruned": len(plan.checked.tree.pruned),
        "sql": ";\n".join([*_removals(plan), *examples.values()]),
        "cascades": plan.checked.cascades,
        "family": survey.tree(plan.checked.family, plan.survey.rows),
        "exemptions": [{"table": table, "column": column} for table, column in exempt],
        **in_words(notices),
    }


def in_words(notices: list[Notice]) -> dict[str, Any]:
    return {"warnings": list(map(str, notices)), "notices": [one.as_json() for one in notices]}


def warnings(policy: Policy, plan: Plan) -> list[Notice]:
    found = [*plan.survey.warnings, *plan.checked.warnings]
    found += [*_table_warnings(policy, plan), *config_warnings(policy)]
    return list(dict.fromkeys(found))


def config_warnings(policy: Policy) -> Iterator[Notice]:
    """Those that need no database."""
    for key, text in (("where", policy.where), ("expression", policy.expression)):
        yield from conditions.clock_warnings(key, text or "")
    yield from _window_warnings(policy)
    yield from _max_behind_warnings(policy)


def _max_behind_warnings(policy: Policy) -> Iterator[Notice]:
    if not (policy.max_behind and policy.schedule):
        return
    gap = Cron(policy.schedule, policy.timezone).longest_gap()
    if policy.max_behind.seconds <= gap.total_seconds():
        yield Notice(
            Code.MAX_BEHIND_TOO_SHORT,
            "`max_behind` is no longer than the longest gap between the schedule's slots, so the "
            "policy would page someone even if every run succeeded. Raise it, or leave it out.",
        )


def _window_warnings(policy: Policy) -> Iterator[Notice]:
    if not (policy.window and policy.schedule):
        return
    window, slots = Window(policy.window), Cron(policy.schedule, policy.timezone)
    a_day_or_more = islice(slots.after(datetime.now(UTC)), 24 * 60)
    if not any(window.is_open(slot, policy.timezone) for slot in a_day_or_more):
        yield Notice(
            Code.SCHEDULE_OUTSIDE_WINDOW,
            f"The schedule fires only outside the window ({window}), so each run begins with a "
            "wait. Move the schedule to the window's start.",
        )


def _table_warnings(policy: Policy, plan: Plan) -> Iterator[Notice]:
    target = plan.checked.target
    if indirect := [one for one in plan.walked if not one.is_read_alone]:
        yield Notice(
            Code.THROUGH_PARENT,
            f"{_listed(indirect)} must be reached through {target.label}, so each batch also reads "
            "the siblings. It is faster with the same privileges granted on each of them, where no "
            "statement trigger or rule stands in the way.",
        )
    direct = [one for one in plan.walked if one.is_read_alone]
    bare = [one for one in direct if "expiry" not in one.walks and not one.has_brin]
    # `keep_last` has a warning of its own, and no index can hold what another table gives.
    if bare and not (target.newest or plan.checked.expression_reads):
        advice = indexes.advice(target, bare[0].plan.label, [target.column], where=_undone(target))
        each = "each. This is for the first." if len(bare) > 1 else "it."
        yield Notice(
            Code.NO_EXPIRY_INDEX,
            f"No index on {target.time_label} can be used, so each run reads all of "
            f"{_listed(bare)}. If few rows expire between runs, index {each} {advice.text}",
            sql=advice.sql,
        )
    if failing := [one for one in plan.walked if one.failing_rows]:
        yield Notice(
            Code.EXPRESSION_FAILS,
            f"`expression` fails for about {sum(one.failing_rows for one in failing):,} of the "
            f"rows of {_listed(failing)}, which a run will list as blocked. One error is: "
            f"{failing[0].error} Mend those rows, or leave them out with `where`."
            + (" Each also blocks the old rows of its group." if target.newest else ""),
        )
    if untried := [one for one in plan.walked if one.is_upper_bound]:
        tests = filter_keys(policy) or "The search for exempt rows"
        yield Notice(
            Code.WHERE_IS_SLOW,
            f"{tests} was too slow to try on a sample of {_listed(untried)}, so the "
            "estimate counts every old row there. Index what it reads, or expect a slow drain.",
        )
    if estimate(plan.walked, "rows") and not (estimate(plan.walked, "times") or failing):
        never = "NULL, 0 or negative" if policy.column_unit else "NULL or infinite"
        yield Notice(
            Code.NO_TIMES,
            f"In every row of the sample, {target.time_label} is {never}, so nothing will expire. "
            "Check that the application sets it.",
        )
    if finer := estimate(plan.walked, "finer"):
        yield Notice(
            Code.FAR_FUTURE,
            f"In about {finer:,} rows, {target.time_label} seems to count a finer unit than "
            f'"{policy.column_unit}", so they will never expire. Check how they are written.',
        )
    elif 0 < estimate(plan.walked, "far") == estimate(plan.walked, "times"):
        yield Notice(
            Code.FAR_FUTURE,
            f"The values of {target.time_label} all lie in the far future, so nothing will "
            "expire. "
            + ("Check column_unit." if policy.column_unit else "Check how they are written."),
        )


def _undone(target: Target) -> str:
    """A partial index with this condition spares a scrub the rows that earlier runs have done."""
    if any(one.value is not None and not _IS_TEXT.match(one.type) for one in target.scrub):
        return ""  # Casting another type to text may depend on a setting, which no index allows.
    each = (differs(sql.Identifier(one.column), one) for one in target.scrub)
    return sql.SQL(" OR ").join(each).as_string()


def _listed(analyses: list[Analysis]) -> str:
    return first_few([one.plan.label for one in analyses])


def _removals(plan: Plan) -> Iterator[str]:
    tree = plan.checked.tree
    for table, (partition, _) in zip(plan.whole, tree.whole, strict=True):
        assert partition.parent is not None
        yield f"ALTER TABLE {tree.labels[partition.parent]} DETACH PARTITION {table.label}"
        if table.walk == "drop":
            yield f"DROP TABLE {table.label}"
