"""Finds the columns of `keep_last`, and the index that leads to a group's newest rows."""

from collections import defaultdict

from pgdrain.config import Policy
from pgdrain.errors import Code, Notice, Refused
from pgdrain.rows import indexes, shapes
from pgdrain.rows.target import Grouping, Newest, Target
from pgdrain.store import Transaction
from pgdrain.tables import catalog, names
from pgdrain.tables.catalog import FoundTable, Index, Member

_MOST_PAGES_WITHOUT_AN_INDEX = 8192  # 64 MB


def find(
    tx: Transaction, policy: Policy, table: FoundTable, target: Target, members: list[Member]
) -> tuple[Newest | None, list[Notice]]:
    if not policy.keep_last:
        return None, []
    per = list(dict.fromkeys(names.find_column(tx, table, one, "per").name for one in policy.per))
    leaves = [one for one in members if one.kind == "r"]
    leaves = [one for one in leaves if one.pages] or leaves
    by_table = defaultdict(list)
    for index in indexes.find(tx, target, [leaf.oid for leaf in leaves]):
        if policy.where or not index.is_partial:
            by_table[index.table].append(index)
    fitting = [_first_fitting(by_table[leaf.oid], per) for leaf in leaves]
    has_index = all(
        index or any(_starts_with_one_of(each, per) for each in by_table[leaf.oid])
        for leaf, index in zip(leaves, fitting, strict=True)
    )
    orders = _orders(next(filter(None, fitting), None), per)
    never_null = shapes.never_null(tx, [member.oid for member in members])
    newest = Newest(
        rows=policy.keep_last,
        per=tuple(Grouping(name, name not in never_null, orders[name]) for name in orders if name),
        key=_key(tx, table, leaves),
        order=orders[""],
        has_index=has_index,
        is_one_table=len(members) == 1,
    )
    if all(fitting):
        return newest, []
    terms = dict.fromkeys([*per, target.column, *newest.key])
    advice, index_sql = indexes.advice(target, table.label, list(terms), table.kind == "p")
    if not has_index and sum(leaf.pages for leaf in leaves) > _MOST_PAGES_WITHOUT_AN_INDEX:
        raise Refused(
            f"keep_last: without an index, each batch would read all of {table.label}, which is "
            f"over 64 MB. {advice}",
            code=Code.BAD_KEEP_LAST,
            sql=index_sql,
        )
    what = "sorts the groups that it touches" if has_index else f"reads all of {table.label}"
    said = f"`keep_last` has no index that gives the newest rows, so each batch {what}."
    return newest, [Notice(Code.NO_KEEP_LAST_INDEX, f"{said} {advice}", index_sql)]


def _first_fitting(found: list[Index], per: list[str]) -> Index | None:
    """An index on the columns of `per`, in any order, and then on the time."""
    for index in found:
        before = indexes.columns_before_the_time(index)
        if before is None or any(column["collation"] for column in before):
            continue
        if {column["name"] for column in before} == set(per):
            return index
    return None


def _starts_with_one_of(index: Index, per: list[str]) -> bool:
    first = index.columns[0]
    is_usable = first["is_plain"] and not (first["collation"] or index.is_brin)
    return bool(is_usable) and first["name"] in per


def _orders(index: Index | None, per: list[str]) -> dict[str, str]:
    """How the index orders each column when it gives the newest first. "" stands for the time."""
    if index is None:
        return dict.fromkeys([*per, ""], "DESC")
    *before, time = index.columns[: index.expiry_position]

    def order(column: dict[str, object]) -> str:
        descends = column["descending"] == time["descending"]
        nulls = "FIRST" if column["nulls_first"] != descends else "LAST"
        return f"{'DESC' if descends else 'ASC'} NULLS {nulls}"

    return {str(column["name"]): order(column) for column in before} | {"": order(time)}


def _key(tx: Transaction, table: FoundTable, leaves: list[Member]) -> tuple[str, ...]:
    """A partitioned table often has its key on each partition only."""
    arrays = {column.name for column in catalog.columns(tx, table.oid) if column.is_array}
    for oid in [table.oid, *(leaf.oid for leaf in leaves[:1] if table.kind == "p")]:
        for key in shapes.unique_keys(tx, oid):
            if key.is_never_null and not arrays.intersection(key.columns):
                return tuple(key.columns)
    return ()
