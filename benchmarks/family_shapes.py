"""Tables with foreign keys, and what must be left of each after a run."""

from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.shapes import SPAN, START

ITEMS, NOTES = 4, 2  # for each order, and for each item


class Remainder(NamedTuple):
    """What a run must leave of one table, as SQL on the untouched one."""

    table: str
    rows: str  # a query for the rows that stay
    columns: str = "id"  # those that are compared


@dataclass(frozen=True)
class Orders:
    orders: int

    @property
    def name(self) -> str:
        return f"orders_{self.orders}"

    def statements(self) -> list[str]:
        return [
            *_parents("orders", self.orders),
            *_children("items", "order_id", "orders", self.orders, ITEMS),
            *_children("notes", "item_id", "items", self.orders * ITEMS, NOTES),
            "vacuum (freeze, analyze) orders, items, notes",
        ]

    def remainders(self, expired: str) -> list[Remainder]:
        orders = f"select id from orders where not {expired}"
        items = f"select id from items where order_id in ({orders})"
        notes = f"select id from notes where item_id in ({items})"
        return [Remainder("orders", orders), Remainder("items", items), Remainder("notes", notes)]


@dataclass(frozen=True)
class Chain:
    """Each row refers to the one before."""

    rows: int

    @property
    def name(self) -> str:
        return f"chain_{self.rows}"

    def statements(self) -> list[str]:
        return [
            *_parents("entries", self.rows, ", nullif(g - 1, 0)::bigint as previous_id"),
            *_foreign_key("entries", "previous_id", "entries"),
            "vacuum (freeze, analyze) entries",
        ]

    def remainders(self, expired: str) -> list[Remainder]:
        live = f"select id from entries where not {expired}"
        rows = f"""select entry.id, earlier.id as previous_id
                   from entries entry left join ({live}) earlier on earlier.id = entry.previous_id
                   where not {expired}"""
        return [Remainder("entries", rows, "id, previous_id")]


@dataclass(frozen=True)
class Helpdesk:
    """Events lie three keys below customers, and each ticket's are spread over the whole table."""

    rows: int
    held: int = 0  # every hundredth customer, up to this many

    @property
    def name(self) -> str:
        return f"helpdesk_{self.rows}_{self.held}"

    @property
    def customers(self) -> int:
        return self.rows // 100

    def held_ids(self) -> list[int]:
        return list(range(1, self.customers + 1, 100))[: self.held]

    def statements(self) -> list[str]:
        ticket = f", g::bigint * 7919 % {self.customers * 10} + 1 as ticket_id"
        return [
            *_parents("customers", self.customers),
            *_children("projects", "customer_id", "customers", self.customers, 2),
            *_children("tickets", "project_id", "projects", self.customers * 2, 5),
            *_parents("events", self.rows, ticket),
            *_foreign_key("events", "ticket_id", "tickets"),
            "vacuum (freeze, analyze) customers, projects, tickets, events",
        ]

    def remainders(self, expired: str) -> list[Remainder]:
        is_held = f"(ticket_id - 1) / 10 + 1 = any(array{self.held_ids()}::bigint[])"
        return [Remainder("events", f"select id from events where not {expired} or {is_held}")]


def _parents(table: str, rows: int, more_columns: str = "") -> list[str]:
    # Half a step in, so that no row lies on a cutoff.
    age = f"(g - 0.5)::float8 / {rows} * interval '{SPAN.total_seconds()} s'"
    return [
        f"""create table {table} as
            select g::bigint as id, '{START}'::timestamptz + {age} as created_at,
                   repeat('x', 60) as payload {more_columns}
            from (select generate_series(1, {rows})) as numbers (g)""",
        f"alter table {table} add primary key (id), alter created_at set not null",
        f"create index on {table} (created_at)",
    ]


def _children(table: str, column: str, parent: str, parents: int, each: int) -> list[str]:
    return [
        f"create table {table} (id bigint, {column} bigint not null, payload text not null)",
        f"""insert into {table} select g, (g - 1) / {each} + 1, repeat('x', 20)
            from (select generate_series(1, {parents * each})) as numbers (g)""",
        f"alter table {table} add primary key (id)",
        *_foreign_key(table, column, parent),
    ]


def _foreign_key(table: str, column: str, parent: str) -> list[str]:
    """As Django makes it."""
    return [
        f"create index on {table} ({column})",
        f"""alter table {table} add foreign key ({column}) references {parent}
            deferrable initially deferred""",
    ]
