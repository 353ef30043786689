"""`init`."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pgdrain.errors import BadArgument, Refused, count
from pgdrain_cli.choosing import Reach
from pgdrain_cli.invocation import Invocation
from pgdrain_cli.options import Command
from pgdrain_cli.render.text import listed, wrapped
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

    It only reads the database, and never overwrites a file. It suggests a policy only where it has
    evidence that old rows stop mattering, and lists doubtful tables apart, each with a question.
    It also suggests a subject for the table of people. All of that is disabled. What it prints is
    SQL.

    pgdrain init --dsn postgresql://admin@localhost/game
    pgdrain init --role cleaner --config staging.toml > grants.sql
    """
    grants.check_role(role)
    if os.path.lexists(call.config_path):  # Only to spare the wait: _create decides.
        raise _exists(call.config_path)
    found = call.db.read(schema.find_role, role)
    findings = tables.suggest(call.db)
    named = config_file.named([*findings.suggestions, *findings.doubtful])
    _create(call.config_path, config_file.text(named, findings, found.dbname))
    each = [_as_json(name, one) for name, one in named.items()]
    needed = list(grants.for_policies(found, findings))
    to_erase = [one for one in grants.for_the_subject(found, findings) if one not in needed]
    to_hold = grants.for_holds(found, findings, needed + to_erase)
    result = {
        "config": str(call.config_path),
        "policies": [one for one in each if not one["question"]],
        "doubtful": [one for one in each if one["question"]],
        "subjects": [
            {"name": one.name, **one.keys, "refusal": one.refusal, "questions": one.questions}
            for one in filter(None, [findings.people])
        ],
        "passed_over": [
            {"table": table.label, "total_bytes": table.total_bytes, "why": why}
            for table, why in findings.passed_over
        ],
        "role": role,
        "grants": needed + to_erase + to_hold,
        "subject_grants": to_erase,
        "hold_grants": to_hold,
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
        "question": one.proposal.question,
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
    found, doubtful = len(result["policies"]), len(result["doubtful"])
    counted = {0: "no suggested policy", 1: "1 suggested policy"}.get(
        found, f"{found} suggested policies"
    )
    parts = [counted + " (those that would free the most)" * (found == tables.MOST_SUGGESTIONS)]
    parts += ["a subject"] * len(result["subjects"])
    parts += [f"questions on {count(doubtful, 'doubtful table')}"] * bool(doubtful)
    then = " Nothing is enabled: read it, then run `pgdrain plan`." if found or parts[1:] else ""
    return f"Wrote {result['config']} with {listed(parts)}.{then}"


def _script(result: dict[str, Any]) -> Iterator[str]:
    ask = (
        "Have an administrator run this, less the tables that you leave out:"
        if result["policies"]
        else "Each table that you add needs USAGE on its schema, SELECT and DELETE. Have an "
        "administrator run this first:"
    )
    yield from comment(f"{_outcome(result)} {ask}", "--")
    to_erase, to_hold = result["subject_grants"], result["hold_grants"]
    yield from (one for one in result["grants"] if one not in to_erase + to_hold)
    yield from ["-- Only the subject needs these:", *to_erase] if to_erase else []
    yield from ["-- Only legal holds need these:", *to_hold] if to_hold else []
    for note in result["notes"]:
        yield from comment(note, "--")
