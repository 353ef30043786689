"""SQL that tells whether a row belongs to a person who has not asked to be erased."""

from collections.abc import Iterator

from pgdrain.rows.family import joins
from pgdrain.store import listed, literal, quoted
from pgdrain.tasks.erase.tree import PERSON, Fate, Place, Step, Tree, Way

_ASKED = "pgdrain_asked"
_OF_THE_REQUEST = "(SELECT {} FROM pgdrain.erasure_requests WHERE id = {})"
_GONE_AT = _OF_THE_REQUEST.format("gone_at", "noted.request_id")


def noted(step: Step, name: str) -> str:
    """A column of a row that is called `noted` in pgdrain.erasure_parents."""
    column = step.columns[name]
    return f"(noted.row ->> {literal(name)})::{column.bare} {column.collation} AS {quoted(name)}"


def asked(tree: Tree, requests: list[int]) -> str:
    """A WITH query for the keys of the people to erase. The other tests here read it."""
    rows = f"step = '{PERSON}' AND request_id = ANY ({literal(requests)}::bigint[])"
    key = listed(noted(tree.root, name) for name in tree.root.key)
    return (
        f"{_ASKED} AS MATERIALIZED (SELECT {key}, {_GONE_AT} IS NULL AS pgdrain_is_there"
        f" FROM (SELECT * FROM pgdrain.erasure_parents WHERE {rows} OFFSET 0) noted)"
    )


def has_a_successor(root: Step, place: Place) -> str:
    """True for a noted person who has gone, if a later one has the key and may have rows here."""
    since = literal(place.archive.started_at if place.archive else "infinity")
    later = _with_the_key(
        root, "", [f"(noted.row ->> {literal(n)})::{root.columns[n].bare}" for n in root.key]
    )
    return f"CASE WHEN {_GONE_AT} < {since} THEN EXISTS ({later} OFFSET 0) ELSE false END"


def is_a_predecessor(tree: Tree) -> str:
    """True for an archived row of the subject's table that had the key before the person did."""
    if not tree.created:
        return "false"
    root, created = tree.root, quoted(tree.created)
    now = _with_the_key(
        root, f"live.{created}::timestamptz", [f"{root.alias}.{quoted(n)}" for n in root.key]
    )
    known = f"coalesce({_OF_THE_REQUEST.format('row_created', 'pgdrain_request')}, ({now} LIMIT 1))"
    return f"({root.alias}.{created}::timestamptz < {known}) IS TRUE"


def is_shared(tree: Tree, step: Step) -> str | None:
    """True for a row that is to be deleted, and that also has another owner."""
    has_one_way = len(step.ways) == 1 and step.ways[0].link.has_one_parent
    if step.fate is not Fate.DELETED or step.name == PERSON or step.may_be_shared or has_one_way:
        return None
    tests = []
    for way in step.ways:
        columns = {parent: child for child, parent in way.equal}
        if way.parent == PERSON and columns.keys() == {*tree.root.key}:
            # That other person's own row may have been archived.
            own = listed(f"{step.alias}.{quoted(columns[name])}" for name in tree.root.key)
            tests.append(
                f"({own}) NOT IN (SELECT {listed(map(quoted, tree.root.key))} FROM {_ASKED})"
            )
        else:
            tests.append(_climb(tree, way, step.alias, ()))
    return " OR ".join(tests)


def has_moved(tree: Tree, step: Step, way: Way) -> Iterator[str]:
    """True for a row whose parent, or the address that it has, is now another person's."""
    is_by_the_key = way.parent == PERSON and {*way.of_parent} <= {*tree.root.key}
    if way.link.has_one_parent and not (way.is_by_key or is_by_the_key):
        yield _climb(tree, way, step.alias, ())


def _with_the_key(root: Step, columns: str, values: list[str]) -> str:
    """A query for the live row of the subject's table whose key has these values."""
    same = (f"live.{quoted(name)} = {one}" for name, one in zip(root.key, values, strict=True))
    table = quoted(root.table.schema, root.table.name)
    return f"SELECT {columns} FROM {table} live WHERE {' AND '.join(same)}"


def _climb(tree: Tree, way: Way, name: str, below: tuple[Way, ...]) -> str:
    """Whether this way leads up from the row `name` to another person."""
    step, link = tree.step(way.parent), way.link.anywhere
    parent, child = joins.aliases(link, f"pgdrain_owner{len(below)}", name)
    if step.name == PERSON:
        key = listed(f"{parent}.{quoted(column)}" for column in step.key)
        ours = f"SELECT {listed(map(quoted, step.key))} FROM {_ASKED} WHERE pgdrain_is_there"
        test = f"({key}) NOT IN ({ours})"
    else:
        # A row that names its person itself is that person's, which keeps the SQL short.
        ways = [one for one in step.ways if one.parent == PERSON] or step.ways
        ways = [one for one in ways if one not in (*below, way) and not step.may_be_shared]
        test = " OR ".join(_climb(tree, one, parent, (*below, way)) for one in ways) or "false"
    table = quoted(step.table.schema, step.table.name)
    where = f"{joins.match(link, parent, child)} AND ({test})"
    found = f"EXISTS (SELECT FROM {table} {parent} WHERE {where}{' OFFSET 0' * bool(link.key)})"
    if child == name:
        return found
    return f"EXISTS (SELECT FROM (SELECT {name}.*) {child} WHERE {found})"
