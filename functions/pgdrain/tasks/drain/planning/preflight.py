"""The checks on a policy's table as a whole. Whatever is unsafe is refused by name."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from pgdrain.config import Policy
from pgdrain.config.models import EACH_SCHEMA
from pgdrain.errors import BadChildren, Code, MissingPrivilege, Notice, Refused
from pgdrain.rows import expressions, partitions, scrubbing
from pgdrain.rows.actions import action_of
from pgdrain.rows.family import Effect, Family, checks, loading, naming
from pgdrain.rows.holds import bearing
from pgdrain.rows.reads import Row
from pgdrain.rows.schemas import Scope
from pgdrain.rows.selection import Selection, filter_keys
from pgdrain.rows.table import for_the_sink, members_of
from pgdrain.rows.target import Target
from pgdrain.store import Transaction
from pgdrain.tables import catalog, names, relations
from pgdrain.tasks.drain.planning import (
    newest,
    overwrites,
    references,
    tenancy,
    times,
    traps,
)
from pgdrain.tasks.drain.sinks import sink_of


@dataclass(frozen=True)
class Checked:
    target: Target
    tree: partitions.Tree
    family: Family
    cascades: list[str]
    warnings: list[Notice]
    expression_reads: set[tuple[str, str]]  # other tables, each as its schema and name
    where_reads: set[tuple[str, str]]
    overwrites: list[overwrites.Overwrite]
    holds: bearing.Holds


def check(tx: Transaction, policy: Policy, scope: Scope) -> Checked:
    """The transaction must have the scope's settings."""
    table = names.find_table(tx, policy.table, schema=scope.schema)
    _require_access(table, action_of(policy).privileges)
    if policy.schemas:
        tenancy.require_own_names(tx, policy, table.schema)
    column, number, type_oid = times.find(tx, policy, table)
    column_type = catalog.base_type(tx, type_oid)
    bound = times.boundary(policy, column_type, scope.cutoff)
    members = members_of(tx, table.oid, column)
    oids = [member.oid for member in members]
    target = Target(
        oid=table.oid,
        schema=table.schema,
        name=table.name,
        label=table.label,
        column=column,
        column_number=number,
        type_oid=type_oid,
        type=column_type,
        bound=bound.bound,
        bound_type=bound.type,
        floor=bound.floor,
        allow_self_cascade=policy.allow_self_cascade,
        moves_rows=False,
        children=naming.children(tx, policy, table, oids),
        unlink=naming.unlinked(tx, policy),
        sink=sink.key if (sink := sink_of(policy)) else None,
        move_to=_destination(policy, table.schema),
        expression=policy.expression,
        scrub=scrubbing.columns(tx, policy.scrub or (), table, oids),
        expires_placeholders=policy.placeholder_times == "expire",
        time_columns=times.columns_named(tx, policy, table),
        is_one_of_many=bool(policy.schemas),
    )
    family = _checked_family(tx, target)
    for_the_sink(tx, target, table.oid, (table.schema, table.name), family)
    if policy.schemas and target.children:
        tenancy.require_no_other_owner(tx, policy, target, family)
    holds = bearing.load(tx, target, family)
    reach = references.follow(tx, target, family, oids)
    kept, warnings = newest.find(tx, policy, table, target, members)
    target = msgspec.structs.replace(target, moves_rows=reach.moves_rows, newest=kept)
    filters = Selection.of(policy, target).filters
    if (filters or policy.expression) and policy.partitions != "rows":
        fault = f"takes whole partitions, so it cannot obey {filter_keys(policy)}. Set"
        raise partitions.refusal(policy, fault)
    warnings += [warning for one in filters for warning in one.check(tx, target)]
    own = Row(table.oid, table.schema, table.name, oids)
    overwritten = overwrites.find(tx, target, family, own)
    overwrites.require_steady_rows(tx, policy, target, family, own, overwritten)
    tree = partitions.sort(tx, policy, target, members)
    warnings += _storage_and_replication(tx, policy, tree, family)
    warnings += scrubbing.check(tx, table, target.scrub, oids)
    warnings += [*reach.warnings, *_own_triggers(tx, policy, target, oids)]
    read = expressions.tables_read(tx, target, policy.expression)
    where_reads = expressions.tables_read(tx, target, policy.where)
    if policy.split_families:
        _require_time_outside_the_family(tx, family, read)
    return Checked(
        target, tree, family, reach.cascades, warnings, read, where_reads, overwritten, holds
    )


def _destination(policy: Policy, schema: str) -> str | None:
    name = policy.move_to and policy.move_to.replace(EACH_SCHEMA, schema)
    if name and policy.covers(name):
        said = f"move_to: `schemas` matches {name} too, so moved rows would be taken again."
        raise Refused(f"{said} Name a schema that it does not match.", code=Code.BAD_MOVE_TO)
    if name and len(name.encode()) > 63:
        said = f"move_to: {name} is too long for a schema's name. The limit is 63 bytes."
        raise Refused(said, code=Code.BAD_MOVE_TO)
    return name


def _storage_and_replication(
    tx: Transaction, policy: Policy, tree: partitions.Tree, family: Family
) -> Iterator[Notice]:
    has_publications, has_timescale = relations.features(tx)
    if has_timescale:
        changed = [link.child for link in family.links if link.effect is not Effect.BLOCKS]
        yield from traps.hypertables(tx, [*tree.labels, *changed])
    if has_publications:
        yield from traps.check_publications(tx, policy, tree, family)
    if policy.archive:
        traps.require_no_large_objects(tx, [*tree.labels, *family.going])


def _require_time_outside_the_family(
    tx: Transaction, family: Family, read: set[tuple[str, str]]
) -> None:
    for table in filter(None, (catalog.find_table(tx, *one) for one in sorted(read))):
        if table.oid in family.going_tables:
            raise BadChildren(
                f"split_families: `expression` reads {table.label}, so a row whose children went "
                "first would lose its time and never go. Remove split_families, and raise "
                "batch_rows until the largest family fits."
            )


def _own_triggers(
    tx: Transaction, policy: Policy, target: Target, oids: list[int]
) -> Iterator[Notice]:
    for kind, name in relations.triggers(tx, oids, updated=bool(target.scrub)):
        if target.sink and kind == "rule":
            raise Refused(
                f"{target.sink}: {target.label} has the rule {name}, under which Postgres cannot "
                "return the old rows. Replace it with a trigger.",
                code=Code.BAD_ARCHIVE,
            )
        skipped = "" if policy.partitions == "rows" else ", but not for partitions that go whole"
        code, when = Code.DELETE_TRIGGER, f"delete{skipped}. Check that it should"
        if target.scrub:
            code = Code.UPDATE_TRIGGER
            when = "update. Check that it does not copy the old values elsewhere"
        yield Notice(code, f"The {kind} {name} runs on each {when}, and expect smaller batches.")


def _checked_family(tx: Transaction, target: Target) -> Family:
    family = loading.load(tx, target, has_triggers=relations.may_have_triggers(tx, target.oid))
    checks.check_family(family, target)
    for link in family.links:
        if link.on and family.is_as_written(link):
            naming.check_join(tx, family, link, link.on)
    return family


def _require_access(table: catalog.FoundTable, privileges: tuple[str, ...]) -> None:
    has_all = {*privileges} <= {*table.privileges}
    if grants := table.grants("" if has_all else ", ".join(privileges)):
        raise MissingPrivilege(
            f"table: the role {table.role} lacks a privilege on {table.label}. As its owner, run:",
            sql=" ".join(grants),
        )
    if table.row_security:
        raise checks.row_security("table", table.label, table.role)
