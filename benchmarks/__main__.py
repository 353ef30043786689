"""`make bench`."""

import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import click
from click.decorators import FC

from benchmarks import archives, erasure, families, fleet, policies, report, undo
from benchmarks.lab import Figures, Lab, open_lab, say
from benchmarks.sections import SECTIONS, Options, parts
from benchmarks.shapes import SHAPES
from pgdrain.errors import PgdrainError

DOCS = Path(__file__).parent.parent / "docs"
_SECTIONS = [
    *SECTIONS,
    families.SECTION,
    archives.SECTION,
    policies.SECTION,
    erasure.SECTION,
    fleet.SECTION,
]


def _some_of(known: Iterable[str]) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def split(context: click.Context, option: click.Parameter, value: str) -> list[str]:
        choice = click.Choice(list(known))
        return [choice.convert(word.strip(), option, context) for word in value.split(",")]

    return split


def _measures_option(section: str, name: str, known: Iterable[str]) -> Callable[[FC], FC]:
    return click.option(
        f"--{section}",
        name,
        default=", ".join(known),
        callback=_some_of(known),
        help=f"What the section `{section}` measures.",
    )


@click.command(context_settings={"show_default": True})
@click.option("--rows", type=click.IntRange(1000), default=10_000_000, help="Rows in a table.")
@click.option(
    "--only",
    default=", ".join(_SECTIONS),
    callback=_some_of([*_SECTIONS, "none"]),
    help="Sections to run. `none` only reports what the --json file holds.",
)
@click.option("--shapes", default=", ".join(SHAPES), callback=_some_of(SHAPES))
@_measures_option(families.SECTION, "family_measures", families.MEASURES)
@_measures_option(archives.SECTION, "archive_measures", (*archives.MEASURES, *undo.MEASURES))
@_measures_option(policies.SECTION, "policy_measures", policies.MEASURES)
@_measures_option(erasure.SECTION, "erasure_measures", erasure.MEASURES)
@click.option("--repeats", type=click.IntRange(1), default=3, help="Runs to take the median of.")
@click.option(
    "--loop-seconds", type=click.FloatRange(0), default=30, help="When to stop the LIMIT loop."
)
@click.option("--pg-batch-rows", type=click.IntRange(100), show_default="a fifth of --rows")
@click.option("--partitions", type=click.IntRange(20), default=500)
@click.option("--blocked", type=click.IntRange(10), default=10_000, help="Rows to block.")
@click.option(
    "--json",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Merge the results into this file, and report all that it holds.",
)
@click.option("--docs", is_flag=True, help="Write the tables and the chart into docs/.")
def main(
    rows: int,
    only: list[str],
    shapes: list[str],
    family_measures: list[str],
    archive_measures: list[str],
    policy_measures: list[str],
    erasure_measures: list[str],
    repeats: int,
    loop_seconds: float,
    pg_batch_rows: int | None,
    partitions: int,
    blocked: int,
    file: Path | None,
    docs: bool,
) -> None:
    """Measure pgdrain beside a plain DELETE, a LIMIT loop and pg-batch, on a throwaway server."""
    options = Options(
        rows, shapes, repeats, loop_seconds, pg_batch_rows or rows // 5, partitions, blocked
    )
    try:
        results = _load(file)
        if sections := [section for section in only if section != "none"]:
            picked = {
                families.SECTION: families.parts(family_measures),
                archives.SECTION: archives.parts(archive_measures) | undo.parts(archive_measures),
                policies.SECTION: policies.parts(policy_measures),
                erasure.SECTION: erasure.parts(erasure_measures),
                fleet.SECTION: fleet.parts(),
            }
            _measure(sections, picked, options, results, file)
        if not results:
            raise click.UsageError("There are no results. Run a section, or name a --json file.")
        click.echo(report.markdown(results))
        if docs:
            _write_docs(sections, results)
    except (PgdrainError, OSError) as error:
        raise click.ClickException(str(error)) from None


def _write_docs(sections: list[str], results: Figures) -> None:
    """A block stays as it is if only other blocks' sections ran."""
    ran = {report.BLOCK_OF_SECTION.get(name, report.MAIN) for name in sections}
    for block, its_results in report.by_block(results).items():
        if ran and block not in ran:
            continue
        report.write_block(DOCS / "benchmarks.md", block, its_results)
        if block == report.MAIN:
            from benchmarks import chart  # Only this needs matplotlib.

            chart.draw(its_results, DOCS / "benchmark.svg")


def _load(file: Path | None) -> Figures:
    if file and not file.parent.is_dir():
        raise click.UsageError(f"--json: there is no folder {file.parent}. Create it first.")
    try:
        results: Figures = json.loads(file.read_text()) if file and file.exists() else {}
        report.markdown(results)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise click.UsageError(f"--json: {file} holds no results. Name another file.") from None
    return results


def _measure(
    sections: list[str],
    picked: dict[str, dict[str, Callable[[Lab, Options], Figures]]],
    options: Options,
    results: Figures,
    file: Path | None,
) -> None:
    # The user's own PGHOSTADDR or PGOPTIONS must not reach a contender.
    for name in [n for n in os.environ if n.startswith("PG") and not n.startswith("PGDRAIN_")]:
        del os.environ[name]
    with open_lab() as lab:
        lab.make_wal_files()
        say(machine := lab.describe())
        for section in sections:
            began = time.monotonic()
            chosen = picked[section] if section in picked else parts(section, options)
            for key, measure in chosen.items():
                about = {"machine": machine, "repeats": options.repeats}
                results[key] = measure(lab, options) | about
                if file:  # At once, so that Ctrl-C loses only the part in hand.
                    file.write_text(json.dumps(results, indent=1) + "\n")
            say(f"{section} took {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
