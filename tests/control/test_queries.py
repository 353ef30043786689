"""Every block of fixed SQL, held against its function and against the migrated schema."""

import ast
import importlib
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import EnumType
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

import pytest
from psycopg import postgres, pq

from pgdrain.control import RangeState, RunState
from pgdrain.store import Json, queries
from pgdrain.store.queries import blocks
from pgdrain.store.rows import fields_of

ROOT = Path(__file__).parents[2]
FOLDERS = [ROOT / "functions", ROOT / "cli"]
FILES = {
    file: ".".join(file.relative_to(folder).with_suffix("").parts)
    for folder in FOLDERS
    for file in sorted(folder.rglob("*.sql"))
    if file.parent.name != "migrations"
}
for module in FILES.values():
    importlib.import_module(module)
QUERIES = list(queries.QUERIES.values())

PARAMETER = re.compile(r"%\(([\w.]+)\)s")
SENT_AS = {bool: "bool", int: "int4", float: "float8", datetime: "timestamptz", Json: "jsonb"}
READ_FROM = {
    bool: {"bool"},
    int: {"int2", "int4", "int8"},
    float: {"float4", "float8"},
    str: {"text", "name", '"char"', "xid8"},
    datetime: {"timestamptz"},
    timedelta: {"interval"},
}
AURORA = """
    create function pg_catalog.aurora_replica_status()
    returns table (server_id text, session_id text, replica_lag_in_msec float)
    language sql as $$ select 'reader', '', 0.0 $$"""


def label(query):
    return f"{query.file.stem}.{query.name}"


def without_none(annotation):
    if isinstance(annotation, UnionType):
        return next(one for one in get_args(annotation) if one is not NoneType)
    return annotation


def parameter_oid(annotation):
    """As psycopg sends a value of this type. It leaves the type of text to the server."""
    if get_origin(annotation) is Mapping:
        annotation = Json
    if get_origin(annotation := without_none(annotation)) is list:
        name = SENT_AS.get(get_args(annotation)[0])
        return postgres.types[name].array_oid if name else 0
    return postgres.types[SENT_AS[annotation]].oid if annotation in SENT_AS else 0


def can_hold(annotation, oid):
    annotation, found = without_none(annotation), postgres.types[oid]
    if found.name in ("json", "jsonb"):
        return annotation in (Json, Any) or get_origin(annotation) in (list, dict, Mapping)
    if oid == found.array_oid:
        return get_origin(annotation) is list and can_hold(get_args(annotation)[0], found.oid)
    if isinstance(annotation, EnumType) or get_origin(annotation) is Literal:
        annotation = str
    return found.name in READ_FROM.get(annotation, ())


def faults(connection, query):
    text = blocks(query.file)[query.name]
    names, declared = list(query.parameters), query.types.keys() - {"tx", "return"}
    if (used := {name.partition(".")[0] for name in names}) != declared:
        yield f"the SQL and the function differ in the parameters {used ^ declared}"
        return
    text = PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", text).replace("%%", "%")
    oids = [parameter_oid(query.parameters[name]) for name in names]
    prepared = connection.pgconn.prepare(b"", text.encode(), oids)
    if prepared.status != pq.ExecStatus.COMMAND_OK:
        yield prepared.error_message.decode()
        return
    result = connection.pgconn.describe_prepared(b"")
    columns = {result.fname(n).decode(): result.ftype(n) for n in range(result.nfields)}
    if query.types["return"] is NoneType or (not columns and query.row_type in (bool, int)):
        return
    wanted = fields_of(query.row_type) or [(next(iter(columns), "of any name"), query.row_type)]
    if get_origin(query.row_type) is tuple:
        wanted = zip(columns, get_args(query.row_type), strict=True)
    for name, annotation in wanted:
        if name not in columns:
            yield f"it has no column {name}"
        elif not can_hold(annotation, columns[name]):
            yield f"{name} is {postgres.types[columns[name]].name}, not {annotation}"


def test_each_block_fits_its_function_and_the_schema(project):
    project.apply()
    project.admin.execute(AURORA)

    found = [f"{label(one)}: {fault}" for one in QUERIES for fault in faults(project.admin, one)]

    assert found == []


@pytest.mark.parametrize("file", FILES, ids=FILES.values())
def test_each_block_has_one_function_and_each_function_one_block(file):
    written = re.findall(r"^-- name: (.*)", file.read_text(), re.MULTILINE)

    assert sorted(written) == sorted(query.name for query in QUERIES if query.file == file)


def names_used_in(file):
    """Such as pgdrain.control.runs.find, however the file has imported it."""
    nodes = list(ast.walk(ast.parse(file.read_text())))
    own = FILES.get(file.with_suffix(".sql"))
    imported = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    for node in nodes:
        if isinstance(node, ast.Name):
            yield imported.get(node.id, f"{own}.{node.id}")
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield f"{imported.get(node.value.id)}.{node.attr}"


def test_each_block_is_used():
    files = [file for folder in FOLDERS for file in folder.rglob("*.py")]
    used = {name for file in files for name in names_used_in(file)}

    assert [label(one) for one in QUERIES if f"{FILES[one.file]}.{one.name}" not in used] == []


def control_blocks():
    return {label(q): blocks(q.file)[q.name] for q in QUERIES if q.file.parent.name == "control"}


def test_each_state_that_the_sql_names_exists():
    compared = r"\bstate\s*(?:=|<>|(?:not )?in)\s*('\w+'|\([^)]*\))"
    chosen = r"then ('\w+') else (?:\w\.)?state\b"
    known = {*RunState, *RangeState, "idle"}  # The last is of pg_stat_activity.

    named = {
        (name, state)
        for name, text in control_blocks().items()
        for listed in re.findall(compared, text) + re.findall(chosen, text)
        for state in re.findall(r"'(\w+)'", listed)
    }

    assert len(named) > 50
    assert {(name, state) for name, state in named if state not in known} == set()


def test_only_the_transitions_write_a_runs_state():
    writes = r"insert into pgdrain\.runs|update pgdrain\.runs\b(?:(?!\bwhere\b).)*\bstate\s*="

    writers = [name for name, text in control_blocks().items() if re.search(writes, text, re.S)]

    names = ("create", "record_skipped", "create_planned", "move")
    assert writers == [f"transitions.{name}" for name in names]


@pytest.mark.parametrize(("table", "states"), [("runs", RunState), ("ranges", RangeState)])
def test_the_enums_are_the_schemas_states(project, table, states):
    project.apply()

    check = project.value(
        "select pg_get_constraintdef(oid) from pg_constraint"
        " where conname = 'state_is_known' and conrelid = %s::regclass",
        f"pgdrain.{table}",
    )

    assert set(re.findall(r"'(\w+)'", check)) == set(states)


def test_each_advisory_lock_has_a_number_of_its_own():
    texts = [file.read_text() for file in FOLDERS[0].rglob("*.sql")]
    numbers = [n for text in texts for n in set(re.findall(r"_lock\(1885824114, (\d+)\)", text))]
    assert len(set(numbers)) == len(numbers) > 3
