"""Keeps a listed child that has two owners, unless both go in the same transaction."""

from pgdrain.rows.family import ROOT, Effect, Family, Link, joins, search
from pgdrain.rows.keys import Named
from pgdrain.rows.table import Table
from pgdrain.store import literal

_GOING, _OWNERS, _KIN = "pgdrain_going", "pgdrain_owners", "pgdrain_kin"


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


def reason(table: Table, going: str, roots: str) -> str:
    """A subquery for why some rows may not go, or NULL. `going` gives them as a `Closure` does.

    Each other owner of one of them must lead up to `roots`, and to no other row of their table.
    """
    family, shared = table.family, links(table)
    children = dict.fromkeys(link.child for link in shared)
    parents = " UNION ALL ".join(_parents(family, link) for link in shared)
    gone = " UNION ALL ".join(f"SELECT {oid}::oid, * FROM {_GOING}" for oid in children)
    upwards = search.next_to(family, _OWNERS, up=_upwards(family, shared))
    reasons = (f"WHEN {oid} THEN {literal(_why(family.members[oid].label))}" for oid in children)
    return f"""(WITH RECURSIVE {_GOING} (member, relid, tid) AS MATERIALIZED ({going}),
  pgdrain_others (child, member, relid, tid) AS (({parents}) EXCEPT ({gone})),
  {_OWNERS} (child, first_relid, first_tid, member, relid, tid) AS (
    SELECT child, relid, tid, member, relid, tid FROM pgdrain_others
    UNION SELECT child, first_relid, first_tid, pgdrain_next.*
          FROM {_OWNERS}, {upwards} pgdrain_next)
  SELECT CASE child {" ".join(reasons)} END FROM {_OWNERS} GROUP BY child, first_relid, first_tid
  HAVING bool_and((relid, tid) IN (SELECT tableoid, ctid FROM {roots}))
         FILTER (WHERE member = {ROOT}::oid) IS NOT TRUE LIMIT 1)"""


def together(table: Table, rows: str, most: int) -> Named:
    """A condition for these rows, and all that must go with them because they share children.

    It is true of no row if one of those must stay, or if the search meets `most` rows in all.
    """
    family, shared = table.family, links(table)
    first = table.select(f"{ROOT}::oid, tableoid, ctid", table.expired(rows))
    down = family.leading_to(link.child for link in shared)
    steps = search.next_to(family, _KIN, up=_upwards(family, shared), down=down)
    one = Named("ctid = pgdrain_met.tid AND tableoid = pgdrain_met.relid")
    may_go = table.select("", table.expired(one))
    # The search runs only as far as it is read, so it ends at the first row that must stay.
    found = f"""WITH RECURSIVE {_KIN} (member, relid, tid) AS (
    {first} UNION SELECT pgdrain_next.* FROM {_KIN}, {steps} pgdrain_next),
  pgdrain_met AS MATERIALIZED (SELECT * FROM {_KIN} LIMIT {most + 1})
  SELECT tid FROM pgdrain_met WHERE member = {ROOT}::oid AND (SELECT CASE
    WHEN EXISTS (SELECT FROM pgdrain_met
                 WHERE member = {ROOT}::oid AND NOT EXISTS ({may_go} OFFSET 0)) THEN false
    ELSE (SELECT count(*) FROM pgdrain_met) <= {most} END)"""
    return Named(f"ctid = ANY (ARRAY({found}))")


def _upwards(family: Family, shared: list[Link]) -> list[Link]:
    return list(dict.fromkeys([*shared, *family.leading_to(link.parent for link in shared)]))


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


def _why(label: str) -> str:
    return (
        f"A row of {label} belongs both to its family and to a row that cannot go with it. If one "
        "of its keys only points at another row, put that column in `unlink`. If such a row "
        "should go with any one of its owners, list its table in `allow_shared`."
    )
