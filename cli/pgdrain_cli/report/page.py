"""The whole report, and its HTML."""

import statistics
from collections import Counter
from datetime import datetime
from importlib import metadata
from typing import Any, NamedTuple

import jinja2
from msgspec import Struct
from msgspec.structs import asdict

from pgdrain.errors import count
from pgdrain.tasks.erase.requests.records import Request
from pgdrain_cli.render.text import printable, size
from pgdrain_cli.report import chart, findings, words
from pgdrain_cli.report.facts import Facts, Gathered, Result
from pgdrain_cli.report.findings import Finding, Level, Verdict

MARK = '<meta name="generator" content="pgdrain'
MOST_FINDINGS = 25  # in each list at the top
MOST_ROWS = 500  # in a database's table of holds, and in that of erasures


class Judged(Facts):
    verdict: Verdict
    findings: list[Finding]


def judged(gathered: Gathered) -> Judged:
    found = list(findings.find(gathered))
    return Judged(**asdict(gathered.facts), verdict=findings.verdict(found), findings=found)


class Report(Struct):
    databases: dict[str, Judged]  # Without a fleet, the only one has the name "".
    unreached: dict[str, str]  # with the error of each
    left_out: list[str]  # the rest of the fleet
    by: str | None

    @property
    def findings(self) -> list[tuple[str, Finding]]:
        """Each with the name of its database."""
        missed = [
            (
                name,
                Finding(Level.UNPROVEN, f"It could not be read. {findings.FOR_ENGINEERS} {error}"),
            )
            for name, error in self.unreached.items()
        ]
        return missed + [(name, f) for name, one in self.databases.items() for f in one.findings]

    @property
    def verdict(self) -> Verdict:
        return findings.verdict(one for _, one in self.findings)

    @property
    def headline(self) -> str:
        results = Counter(p.result for one in self.databases.values() for p in one.policies)
        holding, failing = results[Result.HOLDS], results[Result.DOES_NOT_HOLD]
        rules = holding + failing + results[Result.NOT_PROVEN]
        if not rules:
            said = "No retention rule is in force."
        elif rules == 1:
            how = (
                "holds today" if holding else "does not hold" if failing else "could not be proven"
            )
            said = f"The one retention rule {how}."
        elif failing:
            verb = "do" if failing > 1 else "does"
            said = f"{failing:,} of {rules:,} retention rules {verb} not hold."
        elif holding < rules:
            said = f"{rules - holding:,} of {rules:,} retention rules could not be proven."
        else:
            said = f"{f'All {rules:,}' if rules > 2 else 'Both'} retention rules hold today."
        if not self.unreached:
            return said
        share = f"{len(self.unreached)} of {len(self.unreached) + len(self.databases)} databases"
        return f"{share} could not be read. In the rest, {said[0].lower()}{said[1:]}"

    @property
    def now(self) -> datetime:
        return max(one.now for one in self.databases.values())

    @property
    def since(self) -> datetime:
        return min(one.since for one in self.databases.values())


class Erasures(NamedTuple):
    states: Counter[str]
    median: float | None
    longest: float | None
    shown: list[Request]


def html(report: Report) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    pages.filters |= {"day": words.day, "minute": words.minute, "span": words.length}
    pages.filters |= {"counted": count, "size": size, "number": "{:,}".format, "took": _took}
    return pages.get_template("page.html").render(
        report=report,
        release=metadata.version("pgdrain"),
        chart=chart,
        erasures_of=_erasures,
        MOST_FINDINGS=MOST_FINDINGS,
        MOST_ROWS=MOST_ROWS,
    )


def _as_text(value: Any) -> Any:
    """A control character in a user's text could reverse the words around it."""
    return printable(value) if type(value) is str else value


def _took(request: Request) -> float:
    return ((request.ended_at or request.requested_at) - request.requested_at).total_seconds()


def _erasures(requests: list[Request]) -> Erasures:
    """Of too many, it shows the open ones and the slowest."""
    times = [_took(one) for one in requests if one.state == "erased"]
    shown = sorted(requests, key=lambda one: (not one.is_open, -_took(one)))[:MOST_ROWS]
    return Erasures(
        Counter(one.state for one in requests),
        statistics.median(times) if times else None,
        max(times, default=None),
        sorted(shown, key=lambda one: one.id),
    )
