"""The connection to Postgres, its transactions, and the migrations of the schema `pgdrain`."""

from pgdrain.store.database import Database, brief
from pgdrain.store.queries import Json, call, commit_each, query, run_with_next
from pgdrain.store.quoting import enclosed, listed, literal, quoted, typed
from pgdrain.store.transaction import Transaction

__all__ = [
    "Database",
    "Json",
    "Transaction",
    "brief",
    "call",
    "commit_each",
    "enclosed",
    "listed",
    "literal",
    "query",
    "quoted",
    "run_with_next",
    "typed",
]
