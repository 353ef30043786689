"""The connection to Postgres, its transactions, and the migrations of the schema `pgdrain`."""

from pgdrain.store.database import Database, brief
from pgdrain.store.queries import (
    Call,
    Json,
    call,
    commit_between,
    commit_each,
    query,
    run_with_next,
)
from pgdrain.store.quoting import enclosed, listed, literal, opaque, quoted, typed
from pgdrain.store.transaction import Transaction

__all__ = [
    "Call",
    "Database",
    "Json",
    "Transaction",
    "brief",
    "call",
    "commit_between",
    "commit_each",
    "enclosed",
    "listed",
    "literal",
    "opaque",
    "query",
    "quoted",
    "run_with_next",
    "typed",
]
