"""The rows that `verify` can call neither overdue nor in order. One is enough to prove nothing."""

from dataclasses import replace
from datetime import timedelta

from pgdrain.config import Policy
from pgdrain.notices import count
from pgdrain.rows.filters.keep_last import KeepLast
from pgdrain.rows.selection import Selection
from pgdrain.rows.target import Target
from pgdrain.store import enclosed, typed
from pgdrain.tasks.drain.planning.preflight import Checked
from pgdrain.tasks.drain.planning.times import PER_SECOND, YEAR_1980, boundary
from pgdrain.tasks.drain.verifying.census import Count, Surplus
from pgdrain.tasks.drain.verifying.cutoffs import Basis

_MOST_FOR_A_FLAG = 10_000  # Even a count of days since 1970 is larger.


def misread(policy: Policy, target: Target, basis: Basis) -> str | None:
    """True for a number that is no time in `column_unit`, but would be one in another unit.

    The usual ways to write "never", such as 0 and the year 9999, are no time in any unit.
    """
    if policy.column_unit is None:
        return None
    own, soon = PER_SECOND[policy.column_unit], (basis.slot + timedelta(days=366)).timestamp()
    spans = [(_MOST_FOR_A_FLAG, YEAR_1980 * own)]
    spans += [
        (YEAR_1980 * n, min(int(soon) * n, 2**63 - 1)) for n in PER_SECOND.values() if n > own
    ]
    ends = ([typed(str(end), target.bound_type) for end in span] for span in spans)
    return " OR ".join(f"({target.time} >= {lo} AND {target.time} < {hi})" for lo, hi in ends)


def surplus(policy: Policy, checked: Checked, basis: Basis) -> Surplus | None:
    """Under `keep_last`, a row that came after the run does not make one that it kept overdue.

    Such a row has a time after the slot, and was written after the run began. But so was a row
    with a time in the future that has been updated since. Only the run's record tells the two
    apart: if it left no surplus row, one that has not changed since was then among the newest.
    """
    target, selection = checked.target, Selection.of(policy, checked.target)
    if not (target.newest and basis.first_xid):
        return None
    # A row has only the low 32 bits of its transaction's id.
    xmin, first = target.qualified("xmin"), int(basis.first_xid)
    is_written_since = (
        f"(({xmin}::text::bigint - {first}) & 4294967295) < (SELECT pg_catalog.pg_snapshot_xmax("
        f"pg_catalog.pg_current_snapshot())::text::bigint - {first})"
    )
    slot = boundary(policy, target.type, basis.slot)
    counts = f"({target.time} < {typed(slot.bound, slot.type)} OR NOT {is_written_since})"
    if where := policy.where and enclosed(policy.where):
        # The first may lead to a partial index. CASE keeps an expression from the other rows.
        counts = f"{where} AND CASE WHEN {where} THEN {counts} END"
    filters = (KeepLast(counts) if isinstance(f, KeepLast) else f for f in selection.filters)
    certain = replace(selection, filters=tuple(filters))
    is_known = basis.was_clean and not (checked.where_reads or checked.expression_reads)
    return Surplus(certain, is_written_since if is_known else "true")


def in_words(policy: Policy, target: Target, found: Count) -> list[str]:
    said = []
    if found.misread:
        said.append(
            f'Read as "{policy.column_unit}", {target.time_label} lies before 1980 or thousands of '
            f"years ahead in {count(found.misread, 'row')}, which no run would take. Correct "
            "column_unit or those rows, or leave them out with `where`."
        )
    if found.undecided:
        said.append(
            f"`keep_last` no longer keeps {count(found.undecided, 'row')}, and pgdrain cannot tell "
            "whether that was so at the last run. Run the policy, and verify again."
        )
    return said


def moved(target: Target) -> str:
    return (
        f"Rows of {target.label} may have been updated during the count, which can hide one, and "
        f"the table is too large to search in one snapshot. Index {target.time_label}, or verify "
        "while nothing updates the table."
    )
