"""`init`."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pgdrain.errors import BadArgument, Refused
from pgdrain_cli.choosing import Reach
from pgdrain_cli.invocation import Invocation
from pgdrain_cli.options import Command
from pgdrain_cli.render.text import wrapped
from pgdrain_cli.suggestions import config_file, grants, schema, tables
from pgdrain_cli.suggestions.quoting import comment
from pgdrain_cli.suggestions.trial import Suggestion


@click.command(
    cls=Command,
    instead_of_stack="Run it where the database, or a copy of it, can be reached.",
    reach=Reach.NONE,
)
@click.option("--role", default="pgdrain", show_default=True, help="The role to print grants for.")
def init(call: Invocation, role: str) -> None:
    """Write a first config, and print the grants for its role.

    It only reads the database, and never overwrites a file. The policies that it suggests are
    disabled, and ranked by the space that they would free. It knows the tables of Django, Airflow,
    Celery and Procrastinate. What it prints is SQL.

    pgdrain init --dsn postgresql://admin@localhost/game
    pgdrain init --role cleaner --config staging.toml > grants.sql
    """
    grants.check_role(role)
    if os.path.lexists(call.config_path):  # Only to spare the wait: _create decides.
        raise _exists(call.config_path)
    found = call.db.read(schema.find_role, role)
    findings = tables.suggest(call.db)
    suggested = config_file.named(findings.suggestions)
    _create(call.config_path, config_file.text(suggested, findings.passed_over, found.dbname))
    result = {
        "config": str(call.config_path),
        "policies": [_as_json(name, one) for name, one in suggested.items()],
        "passed_over": [
            {"table": table.label, "total_bytes": table.total_bytes, "why": why}
            for table, why in findings.passed_over
        ],
        "role": role,
        "grants": grants.statements(found, suggested.values()),
        "notes": grants.notes(found),
    }
    call.show(result, _script)
    if sys.stderr.isatty() and not sys.stdout.isatty():  # The script has gone to a file.
        click.echo(call.text(_outcome(result), wrapped), err=True)


def _as_json(name: str, one: Suggestion) -> dict[str, Any]:
    return {
        "name": name,
        "column": None,  # A policy with an `expression` has none.
        **one.keys,
        "why": one.proposal.why,
        "caution": one.proposal.caution,
        "framework": one.proposal.framework,
        "bytes": one.table.bytes,
        "total_bytes": one.family_bytes,
        "estimated_rows": one.expired_rows,
        "freed_bytes": one.freed_bytes,
        "refusal": str(one.refusal) if one.refusal else None,
        "notices": [one.refusal] if one.refusal else one.warnings,
    }


def _create(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:  # Atomic, and follows no symlink.
            try:
                file.write(text)
                file.flush()
            except OSError:
                path.unlink()
                raise
    except FileExistsError:
        raise _exists(path) from None
    except OSError as error:
        raise BadArgument(
            f"Cannot write {path}: {error.strerror}. Name another file with --config."
        ) from None


def _exists(path: Path) -> Refused:
    return BadArgument(
        f"{path} exists, and init never overwrites. To get the suggestions and grants again, "
        "name another file with --config."
    )


def _outcome(result: dict[str, Any]) -> str:
    if not (found := len(result["policies"])):
        return f"Found no table to suggest a policy for, so {result['config']} has only an example."
    counted = "1 suggested policy" if found == 1 else f"{found} suggested policies"
    biggest = ", those that would free the most" if found == tables.MOST_SUGGESTIONS else ""
    return (
        f"Wrote {result['config']} with {counted}{biggest}. None is enabled: read it, then run "
        "`pgdrain plan`."
    )


def _script(result: dict[str, Any]) -> Iterator[str]:
    ask = (
        "Have an administrator run this, less the tables that you leave out:"
        if result["policies"]
        else "Each table that you add needs USAGE on its schema, SELECT and DELETE. Have an "
        "administrator run this first:"
    )
    yield from comment(f"{_outcome(result)} {ask}", "--")
    yield from result["grants"]
    for note in result["notes"]:
        yield from comment(note, "--")
