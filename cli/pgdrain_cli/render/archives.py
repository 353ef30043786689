"""What `restore` says before it begins, and what the `archive` commands print."""

import shlex
from collections.abc import Iterator

from pgdrain.errors import count, first_few
from pgdrain.operations.archive_check import Checked
from pgdrain.operations.archive_list import Listed, Listing
from pgdrain.operations.restore import Begun
from pgdrain_cli.render.text import (
    COMMAND_SUFFIX,
    field,
    fields,
    moment,
    size,
    some,
    table,
    wrapped,
)


def first_steps(begun: Begun) -> Iterator[str]:
    policy = begun.policy.removeprefix("restore:")
    if begun.schedule_disabled:
        enable = shlex.join(["pgdrain", "schedule", "enable", policy]) + COMMAND_SUFFIX.get()
        yield from wrapped(
            f"Disabled the schedule of {policy}, so that it does not delete these rows again. "
            "Once you have corrected the policy, run:"
        )
        yield f"  {enable}"
    for run_id in begun.cancelled_runs:
        yield f"Cancelled run {run_id} of {policy}, which was not over."
    if earlier := begun.earlier_runs:
        yield from wrapped(
            f"This restores only the latest run of {policy}. Earlier runs archived rows too, most "
            f"recently: {', '.join(map(str, earlier))}. Restore any of those by its number."
        )
    if retyped := begun.retyped:
        yield from wrapped(
            f"These columns have another type now, and their values are read as that type: "
            f"{first_few(retyped, 20)}. --into shows them as they were."
        )
    if created := begun.partitions_created:
        yield from wrapped(
            f"Created the partitions that the run had dropped: {first_few(created)}."
        )
    if tables := begun.not_empty:
        yield from wrapped(
            f"The rows are added to those of an earlier restore in {first_few(tables)}."
        )
    if begun.is_partial:
        yield from wrapped(
            "That run was not over, so this restores only the files that are listed so far."
        )
    for one in begun.exempted:
        yield from wrapped(
            f"The given keys are exempt by {one['column']} in {one['table']}, so that the rows "
            "stay, until `pgdrain exempt remove`. A key that the archive lacks is let go again."
        )


def checked(result: Checked) -> Iterator[str]:
    problems = [one.problem for one in result.problems]
    verdict = "damaged" if problems else "intact"
    yield f"The archive of run {result.run_id} of {result.policy}: {verdict}"
    yield from field("location", result.location)
    is_open = result.state == "running"
    yield from field("run", "not over when this manifest was written" if is_open else result.state)
    yield from field("files", f"{result.files:,}, with {size(result.bytes)}")
    yield from fields("holds", (f"{count(n, 'row')} of {t}" for t, n in result.rows.items()))
    for problem in some(problems):
        yield from field("problem", problem)


def listing(result: Listing) -> Iterator[str]:
    if result.runs:
        heads = ["POLICY", "RUN", "STARTED, UTC", "ROWS", "SIZE", "EXPIRES, UTC"]
        yield from table([heads, *map(_cells, result.runs)])
    elif not result.problems:
        yield "No run has an archive."
    if any(one.expires_at for one in result.runs):
        yield "When an archive expires, it is first searched for exempt rows, which keep it."
    for policy in dict.fromkeys(one.policy for one in result.runs if one.needs_adoption):
        yield from wrapped(
            f"This database did not write some archives of {policy}, so it will not remove them. "
            f"If it has taken the place of the one that did, run `pgdrain archive adopt {policy}`."
        )
    for problem in result.problems:
        yield from wrapped(problem)


def adopted(result: Listing) -> Iterator[str]:
    yield f"This database now looks after the archives of {count(len(result.runs), 'run')}."
    yield from listing(result) if result.runs else ()


def disowned(run_ids: list[int]) -> Iterator[str]:
    yield f"This database has left the archives of {count(len(run_ids), 'run')} to its original."


def _cells(run: Listed) -> list[str]:
    expiry = moment(run.expires_at) if run.expires_at else "never"
    if run.state == "running":
        expiry = "not over yet"
    expiry += ", but it has an exempt row" if run.is_held else ""
    expiry += ", once adopted" if run.needs_adoption else ""
    return [
        run.policy,
        str(run.run_id),
        moment(run.started_at),
        f"{run.rows:,}",
        size(run.bytes),
        expiry,
    ]
