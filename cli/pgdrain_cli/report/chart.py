"""The geometry of a policy's chart: a bar of rows for each period, and a mark for its runs."""

from datetime import date, datetime, timedelta
from typing import NamedTuple

from pgdrain.operations.audit.runs import Unit, bar_of
from pgdrain_cli.report.facts import Facts, PolicyFacts

WIDTH, HEIGHT = 640, 44  # of the bars' area
_LEAST_SLOTS = 14  # So that a few bars do not grow as wide as the page.


class Chart(NamedTuple):
    """The first four are SVG paths."""

    bars: str
    complete: str
    failed: str
    changes: str
    most_rows: int
    end: float  # the right edge of today's bar
    ticks: list[tuple[float, date]]


def draw(policy: PolicyFacts, facts: Facts) -> Chart:
    days = _periods(facts.first_bar, facts.now, facts.unit)
    step = WIDTH / max(len(days), _LEAST_SLOTS)
    left = {day: place * step for place, day in enumerate(days)}
    bars = {left[day]: bar for day, bar in policy.runs.bars.items() if day in left}
    most = max((bar.rows for bar in bars.values()), default=0)
    changed = {bar_of(one.at, facts.unit) for one in policy.changes[1:]} & left.keys()

    def box(x: float, bottom: float, height: float) -> str:
        return f"M{x:.1f} {bottom}v{-height:.1f}h{0.8 * step:.1f}v{height:.1f}z"

    def cross(x: float) -> str:
        return f"M{x + 0.4 * step - 3:.1f} {HEIGHT + 11}l6 6m0-6l-6 6"

    return Chart(
        bars="".join(
            box(x, HEIGHT, max(HEIGHT * b.rows / most, 1)) for x, b in bars.items() if b.rows
        ),
        complete="".join(box(x, HEIGHT + 8, 5) for x, bar in bars.items() if bar.complete),
        failed="".join(cross(x) for x, bar in bars.items() if bar.failed),
        changes="".join(
            f"M{left[day] + 0.4 * step:.1f} -3v{HEIGHT + 3}" for day in sorted(changed)
        ),
        most_rows=most,
        end=len(days) * step,
        ticks=[
            (left[day], day)
            for day in days[:: round(WIDTH / 5 / step) or 1]
            if left[day] < WIDTH - 70
        ],
    )


def _periods(first: date, now: datetime, unit: Unit) -> list[date]:
    """The first day of each."""
    span = (now.date() - first).days + 1
    return sorted({bar_of(now - timedelta(days), unit) for days in range(span)} | {first})
