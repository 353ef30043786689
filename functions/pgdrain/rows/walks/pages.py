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
        self._rows_per_page = plan.rows_per_page

    def split(self, tx: Transaction, table: Table, sample: Sample, most: int) -> Bounds:
        if most == 1:
            return [([0, 0], [sample.table_pages, 0])]
        costs = [self.cost(page) for page in sample.pages]
        stretch, step = sample.table_pages / len(costs), sum(costs) / most
        cuts, spent, due = {0, sample.table_pages}, 0.0, 1
        for place, cost in enumerate(costs):
            while due < most and due * step <= spent + cost:
                cuts.add(int((place + (due * step - spent) / cost) * stretch))
                due += 1
            spent += cost
        return [([lo, 0], [hi, 0]) for lo, hi in itertools.pairwise(sorted(cuts))]

    def chunk(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, most: int
    ) -> Chunk:
        page, item = after
        if hi is None:  # A sweep's last range, which takes in the pages added since planning.
            hi = [catalog.size(tx, table.oid).pages, 0]
        if max(item, 1) + rows <= self._rows_per_page:  # Items count from 1.
            end = [page, max(item, 1) + rows]
        else:
            end = min([page + max(rows // self._rows_per_page, 1), 0], hi)
        return Chunk(between_ctids(after, end), end, end == hi)

    def example(self) -> str:
        return "ctid >= $1::tid AND ctid < $2::tid"

    def note(self, rows: int, found: int) -> None:
        if found > rows:
            self._rows_per_page = math.ceil(self._rows_per_page * min(found / rows, 4))
