"""Says why rows cannot go back. Where one query can find all rows with a cause, none is tried."""

from collections.abc import Collection, Iterator
from contextlib import suppress

import psycopg

from pgdrain.archive.stage import BAD_VALUE
from pgdrain.rows.family import catalog
from pgdrain.store import brief, listed, quoted
from pgdrain.tasks.restore import destination, staging
from pgdrain.tasks.restore.fates import Cause
from pgdrain.tasks.restore.staging import Part, Staged

# The server is in trouble, or the statement is: no row is to blame for these.
_NOT_A_ROWS_FAULT = ("08", "0A", "25", "3D", "3F", "40", "42", "53", "55", "57", "58", "XX")
_WRITES_AN_IDENTITY = "428C9"
GONE = "02000"


def is_a_rows_fault(error: psycopg.Error) -> bool:
    state = error.sqlstate or "08"
    is_in_a_trigger = (
        bool(error.diag.context) and state.startswith(("42", "0A")) and state != "42501"
    )
    return (
        not state.startswith(_NOT_A_ROWS_FAULT) or state == _WRITES_AN_IDENTITY or is_in_a_trigger
    )


def of_error(error: psycopg.Error) -> Cause:
    return Cause(error.sqlstate, brief(error))


def gone(part: Part) -> Cause:
    shape = part.there.shape
    skips = " ".join(f"--skip {shape.name}.{name}" for name in shape.changed)
    others = [c.name for c in shape.columns if c.name not in (*shape.key, *shape.changed)]
    changed = f", or its {', '.join(others)} has changed" if shape.key and others else ""
    said = f"The row that should get its {', '.join(shape.changed)} back is gone{changed}."
    return Cause(GONE, f"{said} If a later run deleted it, restore that. Otherwise add {skips}.")


def certain(staged: Staged, nodes: Collection[int]) -> dict[int, Cause]:
    """Of these rows, those that break a constraint or lack a parent."""
    found: dict[int, Cause] = {}
    for part in staged.rows:
        for cause, condition in _tests(staged, part, nodes):
            # A test may need a column or a privilege that is missing. The rows are then tried.
            with suppress(*BAD_VALUE), staged.tx.savepoint():
                found = dict.fromkeys(staged.where(part, nodes, condition), cause) | found
    return found


def _tests(staged: Staged, part: Part, nodes: Collection[int]) -> Iterator[tuple[Cause, str]]:
    for rule in destination.rules(staged.tx, part.there.table.oid):
        yield Cause(rule.error_class, rule.reason), rule.is_broken
    for key in staged.keys_of(part):
        if key.only_referencing or key.only_referenced or key.has_period or not key.is_enforced:
            continue
        (parent,) = catalog.members(staged.tx, [key.referenced])
        places = [(quoted(parent.schema, parent.name), "true")] + [
            (one.stage.name, one.stage.only(one.lines(nodes), "parent"))
            for one in staged.rows
            if one.there.table.whole == key.referenced
        ]
        match = staging.matches(key, "parent", "staged")
        columns = listed(f"staged.{quoted(pair.child)}" for pair in staging.pairs_of(key))
        lacks = "".join(
            f" AND NOT EXISTS (SELECT FROM {table} parent WHERE {match} AND {among})"
            for table, among in places
        )
        said = (
            f"The row of {parent.label} that its {key.columns} refers to is gone. If a run of any "
            "policy deleted it, restore that run first."
        )
        yield Cause("23503", said), f"pg_catalog.num_nulls({columns}) = 0{lacks}"
