"""Tables for `expression`, `keep_last`, `scrub` and `schemas`."""

from dataclasses import dataclass

from benchmarks.shapes import SPAN, START

TIME = "coalesce(ended_at, created_at)"
ROWS_IN_A_SCHEMA = 100


def _age(rows: int) -> str:
    """Rises with the number `g`. It is half a step in, so that no row lies on a cutoff."""
    step = f"(g - 0.5)::float8 / {rows} * interval '{SPAN.total_seconds()} s'"
    return f"'{START}'::timestamptz + {step}"


@dataclass(frozen=True)
class Events:
    """The groups take turns, so each page holds rows of many."""

    rows: int
    groups: int = 1
    index: str = "created_at"

    @property
    def name(self) -> str:
        return f"events_{self.rows}_{self.groups}_{''.join(filter(str.isalpha, self.index))[:20]}"

    def statements(self) -> list[str]:
        return [
            f"""create table events as
                select g::bigint as id, (g::bigint * 7919 % {self.groups})::int as owner,
                       {_age(self.rows)} as created_at, null::timestamptz as ended_at,
                       '192.0.2.1'::inet as ip, repeat('x', 60) as payload
                from (select generate_series(1, {self.rows})) as numbers (g)""",
            "alter table events add primary key (id), alter owner set not null",
            f"create index on events ({self.index})",
            "vacuum (freeze, analyze) events",
        ]


@dataclass(frozen=True)
class Tenants:
    """Each schema also has a table whose foreign key blocks no row, as real ones have."""

    schemas: int

    @property
    def name(self) -> str:
        return f"tenants_{self.schemas}"

    def statements(self) -> list[str]:
        each = """
            create schema tenant_{n};
            create table tenant_{n}.events (id int primary key, created_at timestamptz not null);
            create table tenant_{n}.notes (event_id int primary key references tenant_{n}.events);
            create index on tenant_{n}.events (created_at);
            insert into tenant_{n}.events select g, {age} from generate_series(1, {rows}) g"""
        age = _age(ROWS_IN_A_SCHEMA)
        return [each.format(n=n, age=age, rows=ROWS_IN_A_SCHEMA) for n in range(self.schemas)]
