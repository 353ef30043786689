"""Prints the demo in 80 columns. Animation and colour are used only on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from pgdrain.errors import count
from pgdrain_cli.render.text import EXACT, WIDTH, field, moment, span

_LABEL = "bold cyan"
_LABEL_WIDTH = 12  # The width that `field` gives a label.


class Screen:
    def __init__(self, *, to_standard_error: bool) -> None:
        self._console = Console(stderr=to_standard_error, highlight=False, markup=False)
        self._console.width = min(self._console.width, WIDTH)

    def title(self, name: str, about: str) -> None:
        self._console.print(Text.assemble((name, "bold"), f": {about}\n"))

    def say(self, label: str, text: str) -> None:
        for line in field(label, text):
            self._console.print(Text.assemble((line[:_LABEL_WIDTH], _LABEL), line[_LABEL_WIDTH:]))

    @contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        if self._console.is_interactive:
            with self._console.status(Text(doing, "dim"), spinner="line"):
                yield
        else:
            yield

    @contextmanager
    def bar(self, label: str) -> Iterator[Callable[[dict[str, Any]], None]]:
        """Shows a progress bar, and yields a function that updates it from a run's receipt."""
        with Progress(
            TextColumn(f"  {label}".ljust(_LABEL_WIDTH - 1), style=_LABEL),
            BarColumn(34, finished_style="green"),
            TextColumn("{task.percentage:3.0f}%  {task.description}"),
            console=self._console,
        ) as bar:
            task = bar.add_task("", total=1)
            yield lambda run: bar.update(
                task, completed=run["progress"], description=count(run["rows_deleted"], "row")
            )

    def ending(self, result: dict[str, Any]) -> None:
        run, ranges = result["receipt"], result["receipt"]["ranges"]
        self._console.print()
        self._console.print(f"Run {run['run_id']} of {run['policy']}: {run['state']}", style="bold")
        self.say("cutoff", moment(datetime.fromisoformat(run["cutoff"]), EXACT))
        self.say("ranges", f"{ranges['done']:,} of {ranges['total']:,} done")
        self.say("took", f"{span(run['seconds'])}, with the kill and the start of new workers")
        self._headings("pgdrain says", "plain SQL counts")
        for row in result["counts"]:
            self._compare(row["what"], row["pgdrain"], row["sql"])
        before, after = result["purchases"]["before"], result["purchases"]["after"]
        self._headings("before the mistake", "after the restore")
        self._compare("purchases", before["rows"], after["rows"])
        self._compare("SHA-256 of the rows", before["checksum"], after["checksum"])
        self._console.print()
        if result["passed"]:
            step = " To try it on your own database: pgdrain init"
            self._console.print(Text.assemble(("Every count agrees.", "bold green"), step))
        else:
            self._console.print("The demo FAILED. Please report this output.", style="bold red")
            for fault in result["faults"]:
                self._console.print(f"  {fault}")

    def _headings(self, left: str, right: str) -> None:
        self._console.print(f"\n{'':22}{left:>19}{right:>20}", style="bold")

    def _compare(self, what: str, left: int | str, right: int | str) -> None:
        """A checksum is compared whole, and shown by its first digits."""
        mark = ("agrees", "green") if left == right else ("DIFFERS", "bold red")
        shown = [f"{one:,}" if isinstance(one, int) else one[:16] for one in (left, right)]
        self._console.print(Text.assemble(f"  {what:20}{shown[0]:>19}{shown[1]:>20}   ", mark))
