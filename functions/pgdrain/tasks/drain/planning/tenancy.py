"""Under `schemas`, refuses a schema whose SQL would read a shared table in place of its own."""

from pgdrain.config import Policy
from pgdrain.config.models import Child
from pgdrain.errors import Refused
from pgdrain.notices import Code
from pgdrain.rows import reads
from pgdrain.store import Transaction
from pgdrain.tables import relations


def require_own_names(tx: Transaction, policy: Policy, schema: str) -> None:
    joins = [("on", one.on) for one in policy.children if isinstance(one, Child)]
    for key, text in [("where", policy.where), ("expression", policy.expression), *joins]:
        if not text or "(" not in text:  # Then it has no subquery and calls no function.
            continue
        named = {*reads.paths(text), *reads.in_functions(tx, text)}
        bare = sorted(path[0] for path in named if len(path) == 1)
        if found := relations.falling_through(tx, schema, bare, relations.like(policy.patterns)):
            name, shared, owner = found
            raise Refused(
                f"schemas: {schema} has no {name}, although {owner} has its own, so "
                f"`{key}` would use {shared} in its place. Give {schema} its own. If all "
                f"schemas should use the shared one, write {shared}.",
                code=Code.READS_SHARED_TABLE,
            )
