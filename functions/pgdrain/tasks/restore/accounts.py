"""What one transaction of a restore has to tell: its counts, and the rows that it blocked."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from pgdrain.archive.stage import LINE
from pgdrain.control import blocked_rows
from pgdrain.store import Transaction, listed, quoted
from pgdrain.tasks.restore import causes, plan, restores
from pgdrain.tasks.restore.destination import Destination
from pgdrain.tasks.restore.fates import Fates
from pgdrain.tasks.restore.staging import Part


@dataclass
class Loaded:
    counts: Counter[str] = field(default_factory=Counter)
    blocked: dict[int, list[blocked_rows.New]] = field(default_factory=dict)  # by table
    settled: set[int] | None = None  # the nodes that are done with, if others are left for later
    rows: int = 0  # that set off triggers
    seconds: float = 0  # that those took

    def count(self, part: Part, fates: Fates, changed: set[int]) -> None:
        """`changed` are the rows that got a link or a value back."""
        put = set(part.own(fates.put))
        back = put & changed if part.there.changed else put
        done, left = count_names(part.there)
        self.counts[done] += len(back)
        for node in set(part.own(fates.wanted)) - back:
            if node in fates.blocked:
                why = None if fates.blocked[node] else plan.UNDER_BLOCKED
            elif node in put:
                why = plan.SET_AGAIN
            elif node in fates.replaced:
                why = plan.REPLACED
            else:
                why = plan.THERE if node in fates.equal else plan.BACK_BEFORE
            self.counts.update([left, plan.WHY_LEFT_OUT + why] if why else [])

    def list_blocked(self, tx: Transaction, part: Part, fates: Fates, path: str) -> None:
        """A row without a key is known by its place in the file at `path`."""
        why = {n - part.base: cause for n in part.own(fates.blocked) if (cause := fates.blocked[n])}
        table, names = part.there.table, _key_names(part.there)
        for line, key in _keys(tx, part, why).items():
            values, columns = (key, [*names]) if key else ([path, str(line)], ["file", "row"])
            new = blocked_rows.New(values, *why[line], table.label, columns)
            self.blocked.setdefault(table.oid, []).append(new)


def awaits_rows(tx: Transaction, run_id: int, there: Destination) -> bool:
    """One worker may have deleted a row, link and all, just as another archived that link.

    The link is then blocked for want of its row, until an earlier batch brings both back.
    """
    about = run_id, there.table.oid, causes.GONE
    return there.shape.in_order and not there.changed and restores.has_blocked(tx, *about)


def unblock(tx: Transaction, run_id: int, part: Part, lines: list[int]) -> None:
    if lines and awaits_rows(tx, run_id, part.there):
        keys = list(_keys(tx, part, lines).values())
        restores.forget_blocked(tx, run_id, part.there.table.oid, causes.GONE, keys)


def count_names(there: Destination) -> tuple[str, str]:
    """Of the rows that came back, and of those that were left out."""
    shape = there.shape
    if shape.is_own:
        return plan.RESTORED, plan.PRESENT
    if shape.changed:
        return plan.LINKED + shape.label, plan.NOT_LINKED + shape.label
    return shape.label, plan.LEFT_OUT + shape.label


def _key_names(there: Destination) -> tuple[str, ...]:
    return there.key or there.live(there.shape.key) or ()


def _keys(tx: Transaction, part: Part, lines: Collection[int]) -> dict[int, list[str]]:
    values = listed(f"{quoted(name)}::text" for name in _key_names(part.there))
    query = (
        f"SELECT {LINE}, ARRAY[{values}]::text[] FROM {part.stage.some(lines)} staged ORDER BY 1"
    )
    found = tx.all(tuple[int, list[str]], query) if lines else []
    return {line: key if all(value is not None for value in key) else [] for line, key in found}
