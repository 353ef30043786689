"""Finds a listed child that belongs both to a row that goes and to one that stays.

Its other owner stays unless the policy takes that too, in this batch or in another. That is so if
all ways up from the owner end at expired rows of the policy's table.
"""

from psycopg import sql

from pgdrain.tables.family import joins, search
from pgdrain.tables.family.graph import ROOT, Effect, Family, Link
from pgdrain.tables.keys import Named
from pgdrain.tables.table import Table

_GOING, _OWNERS = "pgdrain_going", "pgdrain_owners"
_TAKING = Effect.DELETED, Effect.CASCADED


def links(table: Table) -> list[Link]:
    """Those that can lead from a listed row to a second owner."""
    family = table.family
    if any(link.is_from_own for link in family.with_effect(Effect.CASCADED)):
        return []  # allow_self_cascade lets a family take live rows.
    allowed = {one.oid for one in table.target.children if one.may_be_shared}
    listed = family.with_effect(Effect.DELETED)
    return [
        link
        for link in listed
        if allowed.isdisjoint([link.child, *family.members[link.child].inherits_from])
        if not link.has_one_parent or sum(one.child == link.child for one in listed) > 1
    ]


def reason(table: Table, going: str) -> str:
    """A subquery for why these rows may not go, or NULL. `going` gives them as a `Closure` does."""
    family, shared = table.family, links(table)
    children = dict.fromkeys(link.child for link in shared)
    parents = " UNION ALL ".join(_parents(family, link) for link in shared)
    gone = " UNION ALL ".join(f"SELECT {oid}::oid, * FROM {_GOING}" for oid in children)
    upwards = search.parents_of(family, family.with_effect(*_TAKING), _OWNERS)
    reasons = (f"WHEN {oid} THEN {sql.quote(_why(family.members[oid].label))}" for oid in children)
    return f"""(WITH RECURSIVE {_GOING} (member, relid, tid) AS MATERIALIZED ({going}),
  pgdrain_others (child, member, relid, tid) AS (({parents}) EXCEPT ({gone})),
  {_OWNERS} (child, first_relid, first_tid, member, relid, tid) AS (
    SELECT child, relid, tid, member, relid, tid FROM pgdrain_others
    UNION SELECT child, first_relid, first_tid, pgdrain_next.*
          FROM {_OWNERS}, {upwards} pgdrain_next)
  SELECT CASE child {" ".join(reasons)} END FROM {_OWNERS} GROUP BY child, first_relid, first_tid
  HAVING bool_and({_is_expired(table)}) FILTER (WHERE member = {ROOT}::oid) IS NOT TRUE LIMIT 1)"""


def _parents(family: Family, link: Link) -> str:
    """The rows that those which go refer to by this link."""
    parent, child = joins.aliases(link, "pgdrain_parent", "pgdrain_child")
    goes = search.Closure(family, [], _GOING).has(link.child)
    children = f"(SELECT tableoid, * FROM {joins.source(family, link.child)} WHERE {goes})"
    return (
        f"SELECT {link.child}::oid, {link.parent}::oid, {parent}.tableoid, {parent}.ctid"
        f" FROM {search.parent_table(family, link)} {parent}"
        f" WHERE EXISTS (SELECT FROM {children} {child} WHERE {joins.match(link, parent, child)})"
    )


def _is_expired(table: Table) -> str:
    """For a row of _OWNERS that is the policy's."""
    if table.target.newest:  # It can judge only many rows together, and only in one partition.
        owners = (
            f"SELECT tid FROM {_OWNERS} WHERE (member, relid) = ({ROOT}::oid, {table.oid}::oid)"
        )
        among = Named([sql.SQL(f"ctid = ANY (ARRAY({owners}))")])
        expired = table.select(sql.SQL("ctid"), table.expired(among)).as_string()
        return f"{_OWNERS}.relid = {table.oid}::oid AND {_OWNERS}.tid IN ({expired})"
    row = Named([sql.SQL(f"ctid = {_OWNERS}.tid AND tableoid = {_OWNERS}.relid")])
    whole = joins.table(table.family, ROOT)
    return f"EXISTS (SELECT FROM {whole} WHERE {table.expired(row).as_string()} OFFSET 0)"


def _why(label: str) -> str:
    return (
        f"A row of {label} belongs both to its family and to a row that stays. If one of its keys "
        "only points at another row, put that column in `unlink`. If such a row should go with "
        "any one of its owners, list its table in `allow_shared`."
    )
