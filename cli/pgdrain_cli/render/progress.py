"""A run's progress, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from pgdrain.engine.receipts import Summary
from pgdrain_cli.render.receipts import TOO_SLOW, pace
from pgdrain_cli.render.text import printable

Show = Callable[[Summary], None]
_SHORT_SECONDS = 10  # Nobody wonders what slows a run that is shorter.


@contextmanager
def progress_bar(name: str) -> Iterator[Show]:
    """Takes a run's summary. Off a terminal it says only what the run waits on."""
    told: set[str] = set()
    at_first: dict[str, str | None] = {}

    def news(run: Summary) -> Iterator[str]:
        was_there = at_first.setdefault("error", run.last_error) == run.last_error
        waiting = run.waiting_on and f"Waiting because {run.waiting_on}."
        matters = run.seconds > _SHORT_SECONDS or run.will_miss_deadline
        slowed = f"Slowed because {run.slowed_by}." if run.slowed_by and matters else None
        late = TOO_SLOW if run.will_miss_deadline else None
        error = None if was_there else run.last_error
        failed = error and f"An attempt failed: {error}"
        for line in filter(None, (waiting, slowed, late, failed)):
            if (kind := "".join(c for c in line if not c.isdigit())) not in told:
                told.add(kind)
                yield printable(line)

    if not sys.stderr.isatty():
        yield lambda run: click.echo("".join(f"{line}\n" for line in news(run)), err=True, nl=False)
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    label, figures = (
        TextColumn(f"{{task.{f}}}", markup=False) for f in ("fields[name]", "description")
    )
    with Progress(
        label, BarColumn(20), figures, console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("", total=1, name=name)

        def show(run: Summary) -> None:
            for line in news(run):
                bar.console.out(line, highlight=False)
            said = pace(run) if run.verb else run.state
            bar.update(task, completed=run.progress, description=said)

        yield show
