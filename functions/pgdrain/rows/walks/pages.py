"""TID ranges, which need no key and no index. A position is [page, item], and `hi` is excluded."""

import itertools
import math

from pgdrain.rows.keys import between_ctids
from pgdrain.rows.plan import Bounds, Position, TablePlan
from pgdrain.rows.sample import Sample
from pgdrain.rows.table import Table
from pgdrain.rows.target import Target
from pgdrain.rows.walks.walk import Chunk, Walk
from pgdrain.store import Transaction
from pgdrain.tables import catalog


class PagesWalk(Walk):
    position_type = tuple[int, int] | None

    def __init__(self, target: Target, plan: TablePlan) -> None:
        super().__init__(target, plan)
        self._rows_per_page, self._end = plan.rows_per_page, list[int]()

    def split(self, tx: Transaction, table: Table, sample: Sample, most: int) -> Bounds:
        if most == 1:
            return [([0, 0], None)]
        costs = [self.cost(page) for page in sample.pages]
        stretch, step = sample.table_pages / len(costs), sum(costs) / most
        cuts, spent, due = {0, sample.table_pages}, 0.0, 1
        for place, cost in enumerate(costs):
            while due < most and due * step <= spent + cost:
                cuts.add(int((place + (due * step - spent) / cost) * stretch))
                due += 1
            spent += cost
        return list(itertools.pairwise([*([cut, 0] for cut in sorted(cuts)[:-1]), None]))

    def chunk(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, most: int
    ) -> Chunk:
        page, item = after
        if hi is None:  # The last range takes in the pages that were added before it began.
            hi = self._end = self._end or max([catalog.size(tx, table.oid).pages, 0], after)
        if max(item, 1) + rows <= self._rows_per_page:  # Items count from 1.
            end = [page, max(item, 1) + rows]
        else:
            end = min([page + max(rows // self._rows_per_page, 1), 0], hi)
        return Chunk(between_ctids(after, end), end, end == hi)

    def chunks(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, count: int
    ) -> list[Chunk]:
        found = [self.chunk(tx, table, after, hi, rows, rows)]
        while not found[-1].is_last and len(found) < count:
            found.append(self.chunk(tx, table, found[-1].end, hi, rows, rows))
        return found

    def example(self) -> str:
        return "ctid >= $1::tid AND ctid < $2::tid"

    def note(self, rows: int, found: int) -> None:
        if found > rows:
            self._rows_per_page = math.ceil(self._rows_per_page * min(found / rows, 4))
