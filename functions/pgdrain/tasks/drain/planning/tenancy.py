"""Under `schemas`, refuses a schema whose run would reach into what is not its own."""

from pgdrain.config.entries import Child
from pgdrain.config.models import Policy
from pgdrain.errors import BadChildren, Code, Refused
from pgdrain.rows import reads
from pgdrain.rows.family import ROOT, Family
from pgdrain.rows.target import Target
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


def require_no_other_owner(tx: Transaction, policy: Policy, target: Target, family: Family) -> None:
    """Each schema is drained alone, so a batch does not see a child's owner in another one."""
    members = [family.members[one] for one in [ROOT, *family.going]]
    names = [member.name for member in members if member.schema == target.schema]
    for one in (one for one in target.children if not one.may_be_shared):
        for other in relations.among_or_above(tx, family.members[one.oid].refers_to, names):
            if other.schema != target.schema and policy.covers(other.schema):
                raise BadChildren(
                    f"children: {one.label} also refers to {other.schema}.{other.name}, so its "
                    "rows may belong to live rows of that schema. If a row should go with any one "
                    "of its owners, list its table in `allow_shared`."
                )
