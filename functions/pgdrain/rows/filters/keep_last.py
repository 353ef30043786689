"""`keep_last`: a row may go only if at least N rows of its group are newer.

The DELETE itself tests this, in its own snapshot. The newest N rows of a group pass no worker's
test, and an insert only adds newer rows, so no mix of the two takes a group below N.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Self

from pgdrain.config import Policy
from pgdrain.rows.filters.base import Candidates, Filter
from pgdrain.rows.target import Newest, Target
from pgdrain.store import enclosed, listed


@dataclass(frozen=True)
class KeepLast(Filter):
    key = "keep_last"
    where: str | None

    @classmethod
    def of(cls, policy: Policy) -> Self | None:
        return cls(policy.where) if policy.keep_last else None

    def among(self, target: Target, rows: Candidates) -> str:
        assert target.newest is not None
        search = _Search(target, target.newest, self.where)
        surplus = search.by_group(rows) if target.newest.has_index else search.by_sorting(rows)
        # Postgres hashes this list once, whatever its statistics say. A row that the application
        # changes meanwhile gets another ctid, and so it stays.
        ctids = f"SELECT pg_catalog.unnest(ARRAY(\n  {surplus}))"
        return f"({target.qualified('ctid')} IN ({ctids})) IS TRUE"


class _Search:
    """Queries for the ctids of the candidates that are not among the newest of their group."""

    def __init__(self, target: Target, newest: Newest, where: str | None) -> None:
        self.name, self._newest = target.qualified, newest
        self._age = [self.name(column) for column in (target.column, *newest.key)]
        self._per = [self.name(one.column) for one in newest.per]
        self._newest_first = listed(
            [f"{self._age[0]} {newest.order}", *(f"{one} DESC" for one in self._age[1:])]
        )
        self._whole = target.whole
        self._counts = target.has_time()
        if where and target.expression:  # It may fail for a row that `where` leaves out.
            self._counts = f"CASE WHEN {enclosed(where)} THEN {self._counts} END"
        self._counts += f" AND {enclosed(where)}" if where else ""

    def by_group(self, rows: Candidates) -> str:
        """Reads N entries of the index for each group that has a candidate."""
        places = range(len(self._age))
        columns = [f"{one} AS pgdrain_per{n}" for n, one in enumerate(self._per)]
        columns += [f"pg_catalog.array_agg({one}) AS {_age(n)}" for n, one in enumerate(self._age)]
        groups = (
            f"SELECT {listed(columns)}, pg_catalog.array_agg({self.name('ctid')}) AS pgdrain_tid"
            f" FROM {rows.source} WHERE {rows.condition}"
            + (f" GROUP BY {listed(self._per)}" if self._per else "")
        )
        unpacked = (
            f"pg_catalog.unnest({one}) AS {one}" for one in ["pgdrain_tid", *map(_age, places)]
        )
        return (
            f"SELECT pgdrain_tid FROM (SELECT {listed(unpacked)}, pgdrain_last.*"
            f"\n    FROM ({groups}) pgdrain_group,"
            f"\n    LATERAL ({' UNION ALL '.join(self._last_kept())})"
            f" pgdrain_last ({listed(map(_last, places))})) pgdrain_rows"
            f"\n  WHERE ({listed(map(_age, places))}) < ({listed(map(_last, places))})"
        )

    def by_sorting(self, rows: Candidates) -> str:
        """Without an index, one scan and one sort take less time than a scan for each group."""
        groups = f"PARTITION BY {listed(self._per)} " if self._per else ""
        # Arrays are equal even if they hold NULL. CASE keeps an expression from other groups' rows.
        group = listed(f"ARRAY[{name}]" for name in self._per) or "1"
        theirs = f"SELECT DISTINCT {group} FROM {rows.source}"
        is_touched = f"({group}) IN ({theirs} WHERE {rows.condition})"
        counted = f"FROM {self._whole} WHERE CASE WHEN {is_touched} THEN {self._counts} END"
        return (
            f"SELECT tid FROM (SELECT {self.name('ctid')} AS tid,"
            f" pg_catalog.rank() OVER ({groups}ORDER BY {self._newest_first}) AS place,"
            f"\n    tableoid = {rows.oid} AND {rows.condition} AS is_candidate"
            f"\n    {counted}) pgdrain_rows"
            f"\n  WHERE is_candidate AND place > {self._newest.rows}"
        )

    def _last_kept(self) -> Iterator[str]:
        """The Nth newest row of `pgdrain_group`. An index cannot serve IS NOT DISTINCT FROM, so
        there is a query for each mix of NULLs, and only the one that fits the group runs."""
        per = self._newest.per
        order = [f"{name} {one.order}" for name, one in zip(self._per, per, strict=True)]
        for nulls in product(*([False, True] if one.may_be_null else [False] for one in per)):
            same = []
            for n, (name, is_null) in enumerate(zip(self._per, nulls, strict=True)):
                own = f"pgdrain_per{n}"
                if is_null:
                    same += [f"{own} IS NULL", f"{name} IS NULL"]
                elif n == len(per) - 1:
                    # Given =, Postgres might search an index on the time alone.
                    same += [f"{name} BETWEEN {own} AND {own}"]
                else:
                    same += [f"{name} = {own}"]
            # With a constant OFFSET, it might sort a huge group that it takes to be a small one.
            yield (
                f"(SELECT {listed(self._age)} FROM {self._whole}"
                f" WHERE {' AND '.join([self._counts, *same])}"
                f"\n      ORDER BY {listed([*order, self._newest_first])}"
                f" OFFSET (SELECT {self._newest.rows - 1}) LIMIT 1)"
            )


def _age(place: int) -> str:
    return f"pgdrain_age{place}"


def _last(place: int) -> str:
    return f"pgdrain_last{place}"
