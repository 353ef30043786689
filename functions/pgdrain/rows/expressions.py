"""What Postgres makes of a policy's `expression`: its type, and the indexes that hold it."""

from typing import Any

import psycopg
from psycopg import sql

from pgdrain.rows.target import Target, enclosed
from pgdrain.store import Transaction
from pgdrain.tables import catalog


def type_of(tx: Transaction, schema: str, name: str, expression: str) -> int:
    query = sql.SQL("SELECT pg_catalog.pg_typeof((SELECT {} FROM ONLY {} LIMIT 0))::oid::bigint")
    return tx.all(int, query.format(sql.SQL(enclosed(expression)), sql.Identifier(schema, name)))[0]


def is_unchanged(tx: Transaction, target: Target) -> bool:
    """Whether it still gives the type for which the run froze its cutoff."""
    if not target.expression:
        return True
    try:
        with tx.savepoint():
            return type_of(tx, target.schema, target.name, target.expression) == target.type_oid
    except psycopg.ProgrammingError:
        return False


def tables_read(tx: Transaction, target: Target, text: str | None) -> set[tuple[str, str]]:
    """The schema and name of each other table that the subqueries in a user's SQL read."""
    if "(" not in (text or ""):
        return set()
    query = sql.SQL("EXPLAIN (VERBOSE, FORMAT JSON) SELECT {} FROM ONLY {}").format(
        sql.SQL(enclosed(text or "")), sql.Identifier(target.schema, target.name)
    )
    nodes = [tx.all(list[Any], query)[0][0]["Plan"]]
    for node in nodes:  # The list grows meanwhile.
        nodes += node.get("Plans", [])
    found = {(node["Schema"], node["Relation Name"]) for node in nodes if "Relation Name" in node}
    return found - {(target.schema, target.name)}


def indexed_as(tx: Transaction, target: Target, oids: list[int]) -> list[str]:
    """The terms of these tables' indexes that are the expression, however each is spelt.

    EXPLAIN prints both in one form, after the same simplifications that decide on an index's use.
    """
    table, found = sql.Identifier(target.schema, target.name), []
    for term in catalog.indexed_terms(tx, oids) if target.expression else []:
        query = sql.SQL("EXPLAIN (VERBOSE, FORMAT JSON) SELECT {}, {} FROM ONLY {} WHERE false")
        try:
            with tx.savepoint():
                (plans,) = tx.all(list[Any], query.format(target.time, sql.SQL(term), table))
        except psycopg.ProgrammingError:  # Only an inheritance child has that column.
            continue
        own, other = plans[0]["Plan"]["Output"]
        found += [term] if own == other else []
    return found
