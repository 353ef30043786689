"""`hold_above`: the share of each large table that each request would take, from a sample."""

from collections import Counter
from collections.abc import Iterator

from pgdrain.rows.sample import HELD_FROM_ROWS
from pgdrain.store import Transaction, query
from pgdrain.tasks.erase.search import Purpose, Search
from pgdrain.tasks.erase.search.statements import Statements
from pgdrain.tasks.erase.tree import PERSON, Step

_FEW_PAGES, _MANY_PAGES = 32, 1024
_MOST_ROWS_IN_A_PAGE = 300
_LEAST_FOR_FEW_PAGES = 0.2  # A smaller share could slip between them.


def too_heavy(search: Search, purpose: Purpose, most: float) -> Iterator[tuple[int, str]]:
    """Each request that would take more than this share of a table, and why it is held."""
    sizes = dict(search.db.read(pages, search.tree.oids))
    for step in (step for step in search.tree.steps if step.name != PERSON and most < 1):
        if (size := sizes[step.table.oid]) * _MOST_ROWS_IN_A_PAGE <= HELD_FROM_ROWS:
            continue
        if most >= _LEAST_FOR_FEW_PAGES:
            taken, rows = _sample(search, purpose, step, _FEW_PAGES / size)
            if rows and max(taken.values(), default=0) < rows * most / 4:
                continue
        taken, rows = _sample(search, purpose, step, _MANY_PAGES / size)
        for request, going in taken.items():
            if rows > HELD_FROM_ROWS and going > most * rows:
                yield (
                    request,
                    (
                        f"It would take about {going:,} of the {rows:,} rows of {step.table.label} "
                        f"({going / rows:.0%}), and hold_above is {most:g}."
                    ),
                )


def _sample(search: Search, purpose: Purpose, step: Step, share: float) -> tuple[Counter[int], int]:
    """Both are scaled up to the whole table."""
    place, share = search.tree.places(step)[0], min(share, 1)

    def work(tx: Transaction) -> tuple[Counter[int], int]:
        taken, sampled = Counter[int](), f"TABLESAMPLE SYSTEM ({100 * share}) REPEATABLE (0)"
        tx.set(statement_timeout="'30s'")
        for way in step.ways:
            query = Statements(search, purpose, step, way, place, None).sample(sampled)
            taken |= Counter({id: round(n / share) for id, n in tx.all(tuple[int, int], query)})
        return taken, round(
            (tx.one(int, f"SELECT count(*) FROM {place.name} {sampled}") or 0) / share
        )

    return search.in_a_batch(work)


@query
def pages(tx: Transaction, oids: list[int]) -> list[tuple[int, int]]:
    """Of each table, with those under it."""
