"""What Postgres makes of a policy's `expression`: its type, and the indexes that hold it."""

import psycopg

from pgdrain.rows.target import Target
from pgdrain.store import Transaction
from pgdrain.store.quoting import enclosed, quoted
from pgdrain.tables import catalog


def type_of(tx: Transaction, schema: str, name: str, expression: str) -> int:
    value = f"SELECT {enclosed(expression)} FROM ONLY {quoted(schema, name)} LIMIT 0"
    return tx.all(int, f"SELECT pg_catalog.pg_typeof(({value}))::oid::bigint")[0]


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
    nodes = [tx.explain(f"SELECT {enclosed(text or '')} FROM ONLY {target.whole}")]
    for node in nodes:  # The list grows meanwhile.
        nodes += node.get("Plans", [])
    found = {(node["Schema"], node["Relation Name"]) for node in nodes if "Relation Name" in node}
    return found - {(target.schema, target.name)}


def indexed_as(tx: Transaction, target: Target, oids: list[int]) -> list[str]:
    """The terms of these tables' indexes that are the expression, however each is spelt.

    EXPLAIN prints both in one form, after the same simplifications that decide on an index's use.
    """
    found = []
    for term in catalog.indexed_terms(tx, oids) if target.expression else []:
        query = f"SELECT {target.time}, {term} FROM ONLY {target.whole} WHERE false"
        try:
            with tx.savepoint():
                own, other = tx.explain(query)["Output"]
        except psycopg.ProgrammingError:  # Only an inheritance child has that column.
            continue
        found += [term] if own == other else []
    return found
