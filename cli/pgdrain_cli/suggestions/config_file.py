"""The text of a first pgdrain.toml."""

import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pgdrain.errors import Code, Notice
from pgdrain_cli.render.text import listed, size
from pgdrain_cli.suggestions.people import People
from pgdrain_cli.suggestions.proposal import Basis, PassedOver
from pgdrain_cli.suggestions.quoting import comment, folded, toml, unwrapped_comment
from pgdrain_cli.suggestions.tables import Findings
from pgdrain_cli.suggestions.trial import Suggestion

_MAX_WARNINGS = 3
_HEAD = """\
# These policies are guesses from the catalog and a sample, so each is disabled.
# The one that would free the most space comes first.
# Delete those that you do not want. For the others, check `keep`, read
# `pgdrain plan NAME`, set enabled = true, and run `pgdrain apply`.
"""
_DOUBTFUL = """\
# These tables are doubtful. Answer each one's question before you uncomment its policy.
# None has been planned, and the grants leave them out.
"""
_SUBJECT = """\
This lets `pgdrain erase {name} KEY` erase one person. It follows the keys, so it cannot know all \
that is personal. Read `pgdrain plan {name}` before you enable it."""
_NOTHING_FOUND = """\
# No table seems to have rows that expire. A policy looks like this:
#
# [policies.old_events]
# table    = "public.events"
# column   = "happened_at"
# keep     = "13 months"
# schedule = "0 2 * * *"
"""
_AWS = """\
# Only `cdk deploy` needs this section. Uncomment it, and replace the placeholders.
# This file never holds a password.
#
# [aws]
# vpc_id       = "vpc-0123456789abcdef0"
# subnet_ids   = ["subnet-0123456789abcdef0", "subnet-0123456789abcdef1"]
# secret_arn   = "arn:aws:secretsmanager:us-east-1:123456789012:secret:pgdrain-AbCdEf"
# host         = "main.abcdefghijkl.us-east-1.rds.amazonaws.com"
# dbname       = {dbname}
# ca_bundle    = "global-bundle.pem"  # From truststore.pki.rds.amazonaws.com
# alarm_emails = ["oncall@example.com"]
# database_security_group_ids = ["sg-0123456789abcdef0"]
"""
_WIDTH = 100
_REMARKS = {
    "column_timezone": "The column has no zone. Name the one it is written in.",
    "column_unit": "Since 1970, as its values suggest.",
    "children": "Their rows are deleted too.",
    "unlink": "These are set to NULL.",
    "allow_shared": "Such a row goes even if it names someone else too.",
    "0 * * * *": "Every hour.",
    "0 2 * * *": "Every night at 02:00 UTC.",
    "0 seconds": "A row goes once its own time has passed.",
    "schemas": "So that its triggers find their tables.",
}


def named(suggestions: Iterable[Suggestion]) -> dict[str, Suggestion]:
    by_name: dict[str, Suggestion] = {}
    for one in suggestions:
        words = re.findall("[a-z0-9]+", one.table.name.lower()) or ["rows"]
        start = "deleted" if one.proposal.basis is Basis.SOFT_DELETE else "old"
        stem = "_".join(["expired" if one.proposal.is_expiry else start, *words])[:56]
        names = (f"{stem}_{n}" if n > 1 else stem for n in itertools.count(1))
        by_name[next(name for name in names if name not in by_name)] = one
    return by_name


def text(by_name: dict[str, Suggestion], findings: Findings, dbname: str) -> str:
    def blocks(are_doubtful: bool) -> list[str]:
        chosen = {
            n: one for n, one in by_name.items() if bool(one.proposal.question) is are_doubtful
        }
        return [_block(_policy(name, one)) for name, one in chosen.items()]

    body = [_HEAD, *blocks(False)] if findings.suggestions else [_NOTHING_FOUND]
    body += [_block(_subject(findings.people))] if findings.people else []
    body += [_DOUBTFUL, *blocks(True)] if findings.doubtful else []
    body += [_block(_passed_over(findings.passed_over))] if findings.passed_over else []
    return "\n".join([*body, _AWS.format(dbname=toml(dbname))])


def _block(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _subject(people: People) -> Iterator[str]:
    refusal = [f"Commented out: {people.refusal}"] if people.refusal else []
    for note in [_SUBJECT.format(name=people.name), *refusal, *people.questions]:
        yield from comment(textwrap.shorten(note, 900))
    yield from _section(f"subjects.{people.name}", people.keys, is_off=bool(refusal))


def _passed_over(tables: list[PassedOver]) -> Iterator[str]:
    yield "# The largest tables that were passed over:"
    for table, why in tables:
        yield from comment(f"- {table.label} ({size(table.total_bytes)}): {why}")


def _policy(name: str, one: Suggestion) -> Iterator[str]:
    for note in _notes(one):
        yield from comment(textwrap.shorten(note if isinstance(note, str) else note.text, 600))
        if isinstance(note, Notice) and note.sql:
            yield unwrapped_comment(note.sql)  # On one line, so that it can be pasted.
    # Comment out a refused policy, so that `pgdrain plan` accepts the file as written.
    yield from _section(f"policies.{name}", one.keys, bool(one.refusal or one.proposal.question))


def _section(name: str, keys: dict[str, Any], is_off: bool) -> Iterator[str]:
    mark, width = "# " * is_off, max(map(len, keys))
    yield f"{mark}[{name}]"
    for key, value in keys.items():
        remark = _REMARKS.get(value if key in ("keep", "schedule") else key)
        if key == "keep" and not remark:
            remark = "A cautious guess."
        start, end = f"{key:<{width}} = ", f"  # {remark}" if remark else ""
        lines = [f"{start}{toml(value)}{end}"]
        if len(lines[0]) > _WIDTH and isinstance(value, list):
            lines = [f"{start}[{end}", *(f"  {toml(entry)}," for entry in value), "]"]
        elif len(lines[0]) > _WIDTH and key in ("where", "expression"):
            lines = [f'{start}"""\\', *folded(value)]
        yield from (mark + line for line in lines)


def _notes(one: Suggestion) -> Iterator[str | Notice]:
    if one.proposal.question:
        yield f"{one.table.label} ({size(one.family_bytes)}): {one.proposal.question}"
        return
    yield one.proposal.why
    holds = "The table and its children hold" if one.relatives.children else "The table holds"
    frees = ""
    if one.freed_bytes:
        frees = f" A run now would free about {size(one.freed_bytes)}."
    elif one.freed_bytes == 0:
        frees = " The sample has no row that would go yet."
    yield f"{holds} {size(one.family_bytes)}, with indexes.{frees}"
    if one.refusal:
        yield replace(one.refusal, text=f"Commented out: {one.refusal.text}")
    if one.proposal.caution:
        yield f"Caution: {one.proposal.caution}"
    if copies := [need.name for need in one.needs if need.privilege == "INSERT"]:
        yield f"Caution: its triggers may copy the rows into {listed(copies)}, where they stay."
    column = one.keys.get("column")
    if one.table.is_partitioned and column and not one.relatives.keys():
        yield 'It is partitioned. If by this column, partitions = "drop" is quicker.'
    if one.table.has_row_security:
        yield "It has row-level security, so a role other than its owner needs BYPASSRLS."
    for warning in one.warnings[:_MAX_WARNINGS]:
        yield warning
        if one.table.is_partitioned and column and warning.code == Code.NO_EXPIRY_INDEX:
            yield Notice(
                Code.NO_EXPIRY_INDEX,
                "Each partition needs that index. One on the whole table adopts those that exist "
                "and covers later partitions, but blocks writes while it builds the rest. "
                "As the table's owner, run:",
                sql=f"CREATE INDEX ON {one.table.label} ({column});",
            )
    if len(one.warnings) > _MAX_WARNINGS:
        yield "`pgdrain plan` has more warnings."
