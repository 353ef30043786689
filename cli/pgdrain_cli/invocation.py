"""What a command is given: a config, a database or a fleet of them, and an output."""

import getpass
import io
import json
import math
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO, TypeVar

import click
import msgspec

from pgdrain import config, fleet
from pgdrain.errors import BadArgument, Code, NotFound, NotTried, Refused
from pgdrain.operations import perform, plain
from pgdrain.store import Database
from pgdrain_cli import outcomes
from pgdrain_cli.outcomes import Outcome, Summary
from pgdrain_cli.render.text import COMMAND_SUFFIX, printable

T = TypeVar("T")
Render = Callable[[T], Iterable[str]]
Work = Callable[["Invocation"], None]  # It ends by calling `show`.
_DEFAULT_CONFIG = Path("pgdrain.toml")
_SECONDS_TO_CONNECT = 15
_WRONG_ADDRESS = (Code.WRONG_DATABASE, Code.BAD_CONNECTION)


@dataclass
class Invocation:
    named_config: Path | None
    db: Database  # It connects when it is first used.
    as_json: bool
    stack: str | None
    by: str | None = None  # who asks, if not the login name
    members: dict[str, Database] = field(default_factory=dict)  # those of a fleet that it is for
    fleet: Sequence[str] = ()  # the names of all, even those that it is not for
    changes: bool = False  # whether it changes anything in them
    is_interrupted: threading.Event = field(default_factory=threading.Event)
    read_config: config.Config | None = None
    # While this is a list, `show` adds to it and prints nothing.
    _kept: list[Outcome] | None = None

    @property
    def config_path(self) -> Path:
        return self.named_config or _DEFAULT_CONFIG

    @property
    def has_config(self) -> bool:
        return self.named_config is not None or _DEFAULT_CONFIG.exists()

    @property
    def database(self) -> str | None:
        """Its name, if it is one of a fleet."""
        return self.db.name.own

    @property
    def where(self) -> str:
        """The options that send another command to the same place."""
        options = {"--database": self.database, "--stack": self.stack}
        return "".join(f" {flag} {value}" for flag, value in options.items() if value)

    def config(self) -> config.Config:
        """For one database of a fleet, that database's part of it."""
        self.read_config = whole = self.read_config or config.load(self.config_path)
        if self.database and self.database not in whole.databases:
            raise NotFound(f"{self.config_path} has no [databases.{self.database}]. Add it.")
        return whole.for_database(self.database) if self.database else whole

    def perform(self, operation: str, result: type[T], /, **arguments: Any) -> T:
        by = self.by or login_name()
        if self.stack:
            from pgdrain_cli import remote  # boto3 would slow the start of every command.

            found = remote.perform(self.stack, operation, arguments, by, self.database)
            return msgspec.convert(found, result)
        return msgspec.convert(perform(self.db, operation, arguments, by), result)

    # Output

    def text(self, result: T, render: Render[T]) -> str:
        """The result for people. The commands that it suggests go to the same place."""
        COMMAND_SUFFIX.set(self.where)
        return printable("\n".join(render(result)))

    def show(self, result: T, render: Render[T], exit_code: int = 0) -> None:
        is_read = exit_code or not self.as_json or self._kept is not None
        self.tell(Outcome(result, self.text(result, render) if is_read else "", exit_code))

    def show_csv(self, rows: T, write: Callable[[T, TextIO], None]) -> None:
        write(rows, sheet := io.StringIO())
        self.tell(Outcome(rows, "", csv=sheet.getvalue()))

    def tell(self, outcome: Outcome) -> None:
        """Beside JSON or CSV, a result that needs a person is also told on standard error."""
        if self._kept is not None:
            self._kept.append(outcome)
            return
        data = json.dumps(plain(outcome.result), indent=2) + "\n" if self.as_json else outcome.csv
        click.echo(data or "", nl=False)
        if outcome.exit_code or not data:
            click.echo(outcome.text, err=bool(data) or outcome.is_error)
        if outcome.exit_code:
            sys.exit(outcome.exit_code)

    # Fleets

    def each(self, work: Work, summary: Summary | None = None, in_turn: bool = False) -> None:
        """Does the work in each database, or in the only one, and shows the outcome."""
        if self.members:
            self.tell(self.gather(work, summary, in_turn))
        else:
            work(self)

    def gather(
        self,
        work: Work,
        summary: Summary | None = None,
        in_turn: bool = False,
        seconds: float = math.inf,
    ) -> Outcome:
        """`in_turn` is for work that needs the main thread. Quick work has `seconds`."""
        if not self.members:
            return self._outcome(work, self.db)

        def attempt(name: str) -> Outcome:
            if self.is_interrupted.is_set():
                raise NotTried("Nothing was done here, because the command was interrupted.")
            with self.members[name].clone() as db:
                return self._outcome(work, db)

        found: dict[str, Outcome | Exception] = {} if seconds < math.inf else {**self._unreached()}
        names = [name for name in self.members if name not in found]
        found |= fleet.in_turn(names, attempt) if in_turn else fleet.each(names, attempt, seconds)
        return self.combined(found, summary)

    def combined(
        self, found: dict[str, Outcome | Exception], summary: Summary | None = None
    ) -> Outcome:
        each = {
            name: outcomes.of_an_error(one) if isinstance(one := found[name], Exception) else one
            for name in dict.fromkeys([*self.members, *found])
        }
        return outcomes.combined(each, self.changes, summary)

    def _outcome(self, work: Work, db: Database) -> Outcome:
        work(replace(self, db=db, members={}, _kept=(kept := list[Outcome]())))
        return kept[-1]

    def _unreached(self) -> dict[str, Exception]:
        """If an address is wrong, the others cannot be trusted with a change either."""

        def connect(name: str) -> None:
            with self.members[name].clone() as db:
                db.connection()

        names = list(self.members) * (len(self.members) > 1 and not self.stack)
        errors = {n: e for n, e in fleet.each(names, connect, _SECONDS_TO_CONNECT).items() if e}
        wrong = [name for name, e in errors.items() if outcomes.as_error(e).code in _WRONG_ADDRESS]
        if wrong and self.changes:
            skipped = NotTried(f"Nothing was done here, because of the address of {wrong[0]}.")
            return dict.fromkeys(self.members, skipped) | {name: errors[name] for name in wrong}
        return errors


def login_name() -> str | None:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None


def _checked_name(context: click.Context, parameter: click.Parameter, by: str | None) -> str | None:
    if by is not None and not 0 < len(by.strip()) <= 200:
        raise BadArgument("--by: give a name of 1 to 200 characters.")
    return by


by_option = click.option(
    "--by", metavar="NAME", callback=_checked_name, help="For the history. [default: your login]"
)


def complete_name(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """The config's policies, jobs and subjects, for the shell."""
    try:
        read = config.load(context.params.get("config_path") or _DEFAULT_CONFIG)
    except Refused:
        return []
    return [name for name in [*read.policies, *read.jobs, *read.subjects] if name.startswith(typed)]
