"""SQL that tells whether a row belongs to a person who has not asked to be erased."""

from collections.abc import Iterator

from pgdrain.rows.family import joins
from pgdrain.store import listed, literal, quoted
from pgdrain.tasks.erase.tree import PERSON, Fate, Place, Step, Tree, Way

_ASKED = "pgdrain_asked"
_GONE_AT = "(SELECT gone_at FROM pgdrain.erasure_requests WHERE id = noted.request_id)"


def noted(step: Step, name: str) -> str:
    """A column of a row that is called `noted` in pgdrain.erasure_parents."""
    column = step.columns[name]
    return f"(noted.row ->> {literal(name)})::{column.bare} {column.collation} AS {quoted(name)}"


def asked(tree: Tree, requests: list[int]) -> str:
    """A WITH query for the keys of the people to erase. The other tests here read it."""
    rows = f"step = '{PERSON}' AND request_id = ANY ({literal(requests)}::bigint[])"
    there = f"SELECT * FROM pgdrain.erasure_parents noted WHERE {rows} AND {_GONE_AT} IS NULL"
    key = listed(noted(tree.root, name) for name in tree.root.key)
    return f"{_ASKED} AS MATERIALIZED (SELECT {key} FROM ({there} OFFSET 0) noted)"


def has_a_successor(root: Step, place: Place) -> str:
    """True for a noted person who has gone, if a later one has the key and may have rows here."""
    same = (
        f"later.{quoted(name)} = (noted.row ->> {literal(name)})::{root.columns[name].bare}"
        for name in root.key
    )
    later = (
        f"SELECT FROM {quoted(root.table.schema, root.table.name)} later WHERE {' AND '.join(same)}"
    )
    since = literal(place.archived_at or "infinity")
    return f"CASE WHEN {_GONE_AT} < {since} THEN EXISTS ({later} OFFSET 0) ELSE false END"


def is_shared(tree: Tree, step: Step) -> str | None:
    """True for a row that is to be deleted, and that also has another owner."""
    has_one_way = len(step.ways) == 1 and step.ways[0].link.has_one_parent
    if step.fate is not Fate.DELETED or step.name == PERSON or step.may_be_shared or has_one_way:
        return None
    return " OR ".join(_climb(tree, way, step.alias, ()) for way in step.ways)


def has_moved(tree: Tree, step: Step, way: Way) -> Iterator[str]:
    """True for a row whose parent has been given to another person since it was noted."""
    if way.parent != PERSON and not way.is_by_key and way.link.has_one_parent:
        yield _climb(tree, way, step.alias, ())


def _climb(tree: Tree, way: Way, name: str, below: tuple[Way, ...]) -> str:
    """Whether this way leads up from the row `name` to another person."""
    step, link = tree.step(way.parent), way.link.anywhere
    parent, child = joins.aliases(link, f"pgdrain_owner{len(below)}", name)
    if step.name == PERSON:
        key = listed(f"{parent}.{quoted(column)}" for column in step.key)
        test = f"({key}) NOT IN (TABLE {_ASKED})"
    else:
        # A row that names its person itself is that person's, which keeps the SQL short.
        ways = [one for one in step.ways if one.parent == PERSON] or step.ways
        ways = [one for one in ways if one not in (*below, way) and not step.may_be_shared]
        test = " OR ".join(_climb(tree, one, parent, (*below, way)) for one in ways) or "false"
    table = quoted(step.table.schema, step.table.name)
    where = f"{joins.match(link, parent, child)} AND ({test})"
    found = f"EXISTS (SELECT FROM {table} {parent} WHERE {where}{' OFFSET 0' * bool(link.key)})"
    return (
        found if child == name else f"EXISTS (SELECT FROM (SELECT {name}.*) {child} WHERE {found})"
    )
