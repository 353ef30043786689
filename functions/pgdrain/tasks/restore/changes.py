"""Gives rows back the links that a run cut and the values that it scrubbed."""

from typing import NamedTuple

from pgdrain.archive.stage import LINE
from pgdrain.store import Transaction, listed, quoted
from pgdrain.tasks.restore.staging import Part


class Undone(NamedTuple):
    """Nodes. Any other row has its old values already, or has been given new ones since."""

    changed: list[int]
    kept: list[int]  # A trigger has kept it from getting its old values.
    gone: list[int]


def undo(tx: Transaction, part: Part, lines: list[int], table: str) -> Undone:
    """A column gets its old value only if it still has the one that the run wrote."""
    stage, columns = part.stage, [quoted(one.name) for one in part.there.written]
    afters = [quoted(stage.afters[one.name]) for one in part.there.written]
    rows = stage.some(lines)
    is_left = {
        column: f"ROW(there.{column})::text = ROW(staged.{after})::text"
        for column, after in zip(columns, afters, strict=True)
    }
    is_it, source = part.is_the_changed_row("there", "staged"), f"{rows} staged"
    if not part.there.key:
        source = f"({_paired(part, rows, table)}) staged"
        is_it = "(there.tableoid, there.ctid) = (staged.pgdrain_relid, staged.pgdrain_tid)"
    is_due = " OR ".join(
        f"({test} AND ROW(there.{c})::text <> ROW(staged.{c})::text)" for c, test in is_left.items()
    )
    new = listed(
        f"{c} = CASE WHEN {test} THEN staged.{c} ELSE there.{c} END" for c, test in is_left.items()
    )
    found = f"FROM {source} JOIN {table} there ON {is_it}"
    there = dict(
        tx.all(tuple[int, bool], f"SELECT {part.node()} AS node, {is_due} AS is_due {found}")
    )
    done = tx.all(
        tuple[int, bool],
        f"UPDATE {table} there SET {new} FROM {source} WHERE {is_it} AND ({is_due})"
        f" RETURNING {part.node()} AS node, {is_due} AS is_still_due",
    )
    changed = {node for node, is_still_due in done if not is_still_due}
    kept = [node for node, was_due in there.items() if was_due and node not in changed]
    gone = {part.base + line for line in lines}.difference(there)
    return Undone(list(changed), kept if part.there.reacts else [], list(gone))


def _paired(part: Part, rows: str, table: str) -> str:
    """Rows without a key may be alike. Each staged one then stands for another of them."""
    names = [one.name for one in part.there.fit.columns.values()]
    now = f"ROW({listed(f'there.{quoted(name)}' for name in names)})::text"
    left = f"ROW({listed(f'staged.{quoted(part.stage.afters.get(n, n))}' for n in names)})::text"
    return (
        "SELECT staged.*, pgdrain_relid, pgdrain_tid"
        f" FROM (SELECT {LINE}, {left} AS form, row_number() OVER (PARTITION BY {left}) AS nth"
        f" FROM {rows} staged) wanted"
        f" JOIN (SELECT there.tableoid AS pgdrain_relid, there.ctid AS pgdrain_tid, {now} AS form,"
        f" row_number() OVER (PARTITION BY {now}) AS nth FROM {table} there"
        f" WHERE {now} IN (SELECT {left} FROM {rows} staged)) found USING (form, nth)"
        f" JOIN {part.stage.name} staged USING ({LINE})"
    )
