"""Suggests a subject for the table of people, from what `plan` would print for it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec
import psycopg

from pgdrain.config import Subject, from_json
from pgdrain.errors import Refused, first_few
from pgdrain.rows.schemas import Scope
from pgdrain.store import Database, Transaction, brief
from pgdrain.tables import trigger_needs
from pgdrain.tables.likely import singulars
from pgdrain.tables.trigger_needs import Need
from pgdrain.tables.trigger_sources import Change
from pgdrain.tasks.erase.tree import Fate, Tree, coverage, loading
from pgdrain_cli.suggestions import words
from pgdrain_cli.suggestions.evidence import is_a_history
from pgdrain_cli.suggestions.schema import Schema, Table
from pgdrain_cli.suggestions.words import Kind

_ROLES = ("actorid", "authorid", "creatorid", "ownerid")


@dataclass
class People:
    name: str
    table: Table
    keys: dict[str, Any]
    refusal: str | None = None
    changes: list[Change] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)  # of their triggers
    questions: list[str] = field(default_factory=list)


def suggest(db: Database, schema: Schema, path: str) -> People | None:
    if not (table := _table_of_people(schema)):
        return None
    people = singulars(words.split(table.name)[-1]) & {*words.listed("tables", "people")}
    found, now = People(min(people), table, {"table": table.label}), datetime.now(UTC)
    if joins := list(_joins(schema, table)):
        found.keys["children"] = joins
    try:
        settings = Scope(path, now, now).settings() | {"lock_timeout": "'500ms'"}
        with db.transaction(read_only=True, **settings) as tx:
            tree = _covering(tx, found.keys)
            found.changes = [step.change for step in tree.steps]
            found.needs = trigger_needs.of_changes(tx, found.changes)
        found.questions = list(_questions(schema, table, tree))
    except (Refused, psycopg.Error) as error:
        found.refusal = brief(error) if isinstance(error, psycopg.Error) else str(error)
    found.keys["enabled"] = False
    return found


def _table_of_people(schema: Schema) -> Table | None:
    """Of those that are named for people and can reach them, the one with the most referrers."""

    def is_one(table: Table) -> bool:
        said = {word for column in table.columns for word in words.split(column.name)}
        can_reach = said & {"email", "mail", "username", "login", "phone"}
        return bool(words.has_word("people", table.name, -1) and table.unique_keys and can_reach)

    def referrers(table: Table) -> int:
        return len(schema.keys_into[table.oid]) + len(schema.likely_referrers(table))

    return max(filter(is_one, schema.tables.values()), key=referrers, default=None)


def _joins(schema: Schema, table: Table) -> Iterator[dict[str, str]]:
    """The logs and histories that name a person without a foreign key."""
    for other, column in schema.likely_referrers(table) if ("id",) in table.unique_keys else ():
        is_a_proof = any(word in other.name.lower() for word in ("audit", "request", "consent"))
        if is_a_history(other) and not is_a_proof and column.type == table.column("id").type:
            on = f"{other.quoted_name}.{column.quoted} = {table.quoted_name}.id"
            yield {"table": other.label, "on": on}


def _covering(tx: Transaction, keys: dict[str, Any]) -> Tree:
    """Adds the entries that the foreign keys call for."""
    try:
        return loading.load(tx, from_json(Subject, keys))
    except coverage.Uncovered as missing:
        keys |= msgspec.to_builtins(missing.lists)
    return loading.load(tx, from_json(Subject, keys))


def _questions(schema: Schema, own: Table, tree: Tree) -> Iterator[str]:
    deleted = {step.table.oid for step in tree.steps if step.fate is Fate.DELETED}
    reached = [one for one in schema.tables.values() if one.oid in tree.oids and one is not own]
    going = [table for table in reached if table.oid in deleted]
    things = [t for t in going if t.kind in (Kind.BUSINESS, Kind.LASTING) and not is_a_history(t)]
    if shared := [one.label for one in things]:
        yield (
            f"It deletes the person's rows of {', '.join(shared)}. Does anyone else, or the law, "
            "need those? If so, `scrub` the person's own row instead of deleting it."
        )
    cut = [s for s in tree.steps if s.fate is Fate.UNLINKED]
    links = [f"{step.table.label}.{one.column}" for step in cut for one in step.new_values]
    if owners := [name for name in links if "owner" in name.rpartition(".")[2].lower()]:
        yield f"May a row be left without an owner? An erasure empties {', '.join(owners)}."
    personal = [
        f"{table.label}.{column.quoted}"
        for table in reached
        if table not in going
        for column in table.with_a_word("personal")
    ]
    if personal:
        yield f"Do these hold the person's data? If so, `scrub` them: {', '.join(personal)}."
    texts = [
        table.label
        for table in schema.tables.values()
        if table not in going and table is not own and _has_free_text(table, table in reached)
    ]
    if texts:
        yield f"Can the free text or JSON in these quote the person? {first_few(texts, 10)}."
    unkeyed = schema.likely_referrers(own) + schema.unkeyed(own.schema, _ROLES)
    if left := [f"{t.label}.{column.quoted}" for t, column in unkeyed if t not in going]:
        yield f"Do these name the person? If so, add an `on` for each: {', '.join(left)}."


def _has_free_text(table: Table, is_linked: bool) -> bool:
    is_written = is_linked and any(
        c.name.lower() in ("body", "content", "text") for c in table.columns
    )
    return is_written or any(one.type in ("json", "jsonb") for one in table.columns)
