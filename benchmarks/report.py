"""The results as Markdown, for the terminal and for the docs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import archives, erasure, families, fleet, policies, undo
from benchmarks.lab import BenchmarkError, Figures
from benchmarks.sections import PLAIN
from benchmarks.targets import (
    Target,
    archive_targets,
    erasure_targets,
    family_targets,
    fleet_targets,
    policy_targets,
    targets,
    time_ratio,
)

# The page's blocks, by the words that mark them.
MAIN, FAMILIES, ARCHIVES, POLICIES, ERASURE, FLEET = (
    "results",
    "family results",
    "archive results",
    "policy results",
    "erasure results",
    "fleet results",
)
# Every other section and key is in MAIN.
BLOCK_OF_SECTION = {
    families.SECTION: FAMILIES,
    archives.SECTION: ARCHIVES,
    policies.SECTION: POLICIES,
    erasure.SECTION: ERASURE,
    fleet.SECTION: FLEET,
}
_BLOCK_OF_KEY = {
    **dict.fromkeys(families.KEYS, FAMILIES),
    **dict.fromkeys([*archives.KEYS, *undo.KEYS.values()], ARCHIVES),
    **dict.fromkeys(policies.MEASURES, POLICIES),
    **dict.fromkeys(erasure.KEYS.values(), ERASURE),
    fleet.KEY: FLEET,
}
_TARGETS = {
    FAMILIES: family_targets,
    ARCHIVES: archive_targets,
    POLICIES: policy_targets,
    ERASURE: erasure_targets,
    FLEET: fleet_targets,
}


def by_block(results: Figures) -> dict[str, Figures]:
    """Leaves out a block that has no results."""
    blocks: dict[str, Figures] = {}
    for key, result in results.items():
        blocks.setdefault(_BLOCK_OF_KEY.get(key, MAIN), {})[key] = result
    return blocks


def markdown(results: Figures) -> str:
    return "\n".join(_block(*each) for each in by_block(results).items())


def write_block(page: Path, block: str, results: Figures) -> None:
    chart = "![Each contender's time against the application's p95](benchmark.svg)\n\n"
    new = (chart if "pace" in results else "") + _block(block, results)
    start, end = f"<!-- {block} -->", f"<!-- /{block} -->"
    marked = re.compile(f"(?<={start}\n).*?(?={end})", re.DOTALL)
    text, found = marked.subn(lambda _: new, page.read_text())
    if not found:
        raise BenchmarkError(f"{page} lacks {start} and {end}. Put them back.")
    page.write_text(text)


def _block(block: str, results: Figures) -> str:
    tables = []
    if pace := results.get("pace"):
        heads = ["Beside pgbench", "Time, s", "Ratio", "Longest transaction, ms"]
        heads += ["Application's median, ms", "p95, ms", "Slowest, ms"]
        tables.append(_table(heads, _beside_pgbench(pace["contenders"])))
    if block in _TARGETS:
        tables.append(_judged("Target", _TARGETS[block](results)))
    else:
        tables.append(_judged("At most", targets(results)))
    machines = dict.fromkeys(result["machine"] for result in results.values())
    return "\n\n".join([*tables, *(f"Measured on {machine}." for machine in machines)]) + "\n"


def _judged(limit: str, found: Iterable[Target]) -> str:
    rows = [(*target[:3], "yes" if target.met else "**no**") for target in found]
    return _table(["Measure", limit, "Measured", "Met"], rows)


def _beside_pgbench(found: Figures) -> Iterator[list[str]]:
    for name, run in found.items():
        over = "over " if run.get("stopped") else ""
        yield [
            name,
            f"{over}{run['seconds']:.1f}",
            f"{over}{time_ratio(run, found[PLAIN]):.2f}",
            f"{run['longest_ms']:,.0f}",
            *(f"{run[f'{rank}_ms']:,.1f}" for rank in ("p50", "p95", "max")),
        ]


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Padded, so that it reads in a terminal too."""
    lines = [heads, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
