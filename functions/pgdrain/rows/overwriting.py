"""SQL that gives columns their new values, and that tells whether a row has them already."""

from collections.abc import Sequence

from pgdrain.rows.target import Scrubbed
from pgdrain.store import listed, literal, quoted


def assignments(columns: Sequence[Scrubbed], alias: str | None = None) -> str:
    """For a SET. With the row's `alias`, it fails for a row whose new values would change again.

    A constant has no cast here, because a cast would silently cut one that is too long.
    """

    def new(one: Scrubbed) -> str:
        if not (one.expression and alias):
            return one.expression or literal(one.value)
        said = literal(f"The expression for {one.column} would change its own result again.")
        fails = (
            f"pgdrain.unless(null, CASE WHEN {changes_again(one, columns, alias)} THEN {said} END)"
        )
        return f"CASE WHEN {fails} IS NULL THEN {one.expression} END"

    return listed(f"{quoted(one.column)} = {new(one)}" for one in columns)


def is_undone(columns: Sequence[Scrubbed], alias: str | None = None) -> str:
    return " OR ".join(_differs(one, alias) for one in columns)


def changes_again(one: Scrubbed, columns: Sequence[Scrubbed], alias: str) -> str:
    """True if a row that has got all of these new values would get another in this column."""
    row = {name: f"{alias}.{quoted(name)}" for name in one.reads}
    row |= {each.column: each.new for each in columns if each.column in (one.column, *one.reads)}
    after = listed(f"{value} AS {quoted(name)}" for name, value in row.items())
    return f"(SELECT {_differs(one, alias)} FROM (SELECT {after}) {alias})"


def _differs(one: Scrubbed, alias: str | None) -> str:
    column = f"{alias}.{quoted(one.column)}" if alias else quoted(one.column)
    if one.is_null:  # IS NOT NULL would miss a composite value that has a NULL in it.
        return f"{column} IS DISTINCT FROM NULL"
    # As text, because json has no = at all, and that of some types holds for different values.
    return f'{column}::text COLLATE "C" IS DISTINCT FROM {one.new}::text'
