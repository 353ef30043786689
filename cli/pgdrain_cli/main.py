"""The command tree, and errors as messages with exit codes."""

import json
import logging
import sys
from collections import UserDict
from pkgutil import resolve_name
from typing import Any

import click
import psycopg

from pgdrain.errors import BadArgument, PgdrainError
from pgdrain.operations import explain
from pgdrain_cli.render.text import printable
from pgdrain_cli.repeats import GroupWithoutRepeats

_MODULES = {
    "setup": "plan apply",
    "work": "run start",
    "control": "pause resume cancel approve replay",
    "archive": "restore archive",
    "erase": "erase export erasures",
}
_ALONE = "init check worker status verify history report exempt schedule demo"
_COMMANDS = {name: module for module, names in _MODULES.items() for name in names.split()}
_COMMANDS |= {name: name for name in _ALONE.split()}


class _Commands(UserDict[str, Any]):
    """It imports a command only when that is asked for, as imports are most of a short one."""

    def __getitem__(self, name: str) -> Any:
        return resolve_name(f"pgdrain_cli.commands.{self.data[name]}:{name}")


@click.group(
    cls=GroupWithoutRepeats,
    commands=_Commands(_COMMANDS),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 80},
)
@click.version_option(package_name="pgdrain", prog_name="pgdrain")
def pgdrain() -> None:
    """Deletes expired rows from large, busy Postgres tables, and runs recurring jobs.

    \b
    A first policy:
      pgdrain init              write pgdrain.toml from what the database holds
      pgdrain plan              see what each would delete, then enable one
      pgdrain apply             store it in the database
      pgdrain run old_matches   drain it now
      pgdrain verify            count what it should have taken

    Exit codes: 0 done, 1 needs a person, 2 refused with nothing changed.
    """


def main() -> None:
    logging.getLogger("pgdrain").addHandler(logging.NullHandler())
    try:
        sys.exit(pgdrain(prog_name="pgdrain", standalone_mode=False) or 0)
    except click.ClickException as error:
        if isinstance(error, click.NoSuchOption) and error.ctx and not error.ctx.parent:
            _fail(BadArgument(f"{error.format_message()} Options go after the command's name."))
        error.show()
        _exit(BadArgument(error.format_message()), error.exit_code)
    except click.Abort:
        _fail(PgdrainError("Interrupted."))
    except psycopg.Error as error:
        _fail(explain(error))
    except UnicodeEncodeError:
        _fail(PgdrainError("Some text is not UTF-8. Use a UTF-8 locale, such as LANG=C.UTF-8."))
    except PgdrainError as error:
        _fail(error)


def _fail(error: PgdrainError) -> None:
    click.echo(printable(str(error)), err=True)
    _exit(error, error.exit_code)


def _exit(error: PgdrainError, exit_code: int) -> None:
    if "--json" in sys.argv:
        click.echo(json.dumps(error.as_json() | {"exit_code": exit_code}))
    sys.exit(exit_code)
