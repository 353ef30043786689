"""What a plan warns of."""

import re
from collections.abc import Iterator

from pgdrain.config import Policy
from pgdrain.errors import Code, Notice, first_few
from pgdrain.rows import indexes
from pgdrain.rows.overwriting import is_undone
from pgdrain.rows.selection import filter_keys
from pgdrain.rows.target import Target
from pgdrain.tasks.drain.config_warnings import config_warnings
from pgdrain.tasks.drain.planning.analysis import Analysis, estimate
from pgdrain.tasks.drain.planning.planner import Plan

_IS_TEXT = re.compile(r"(text|character varying(\(\d+\))?)$")


def warnings(policy: Policy, plan: Plan) -> list[Notice]:
    found = [*plan.checked.warnings, *_table_warnings(policy, plan), *config_warnings(policy)]
    return list(dict.fromkeys(found))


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
        advice, index = indexes.advice(
            target, bare[0].plan.label, [target.column], where=_undone(target)
        )
        each = "each. This is for the first." if len(bare) > 1 else "it."
        yield Notice(
            Code.NO_EXPIRY_INDEX,
            f"No index on {target.time_label} can be used, so each run reads all of "
            f"{_listed(bare)}. If few rows expire between runs, index {each} {advice}",
            sql=index,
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
    if any(c.expression or not (c.is_null or _IS_TEXT.match(c.type)) for c in target.scrub):
        return ""  # Casting another type to text may depend on a setting, which no index allows.
    return is_undone(target.scrub)


def _listed(analyses: list[Analysis]) -> str:
    return first_few([one.plan.label for one in analyses], 1)
