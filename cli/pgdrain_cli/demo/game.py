"""The demo's sample data: a game's tables, their config, and row counts that bypass pgdrain."""

import gzip
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import psycopg

from pgdrain.archive import stores

Connection = psycopg.Connection[Any]
TABLE, POLICY, JOB = "game.match_events", "old_matches", "daily_sales_report"
DAYS, KEEP_DAYS, WHERE = 120, 30, "state <> 'disputed'"
PURCHASES, MISTAKE = "game.purchases", "old_purchases"
PLAYER = 7  # who asks to be erased
ADDRESS = f"player{PLAYER}@example.com"
MISTAKEN_KEEP, MEANT_KEEP = "3 months", "3 years"

_SCHEMA = """
create schema game;
create table game.match_events (
    id bigint not null, match_id int not null, kind text not null, state text not null,
    created_at timestamptz not null
);
create table game.players (id int primary key, email text not null);
insert into game.players select n, 'player' || n || '@example.com' from generate_series(0, 499) n;
create table game.purchases (
    id bigint generated always as identity primary key, player_id int references game.players,
    receipt_to text, cents int not null, item jsonb not null, gift_note text,
    bought_at timestamptz not null
);
create index on game.purchases (player_id);
insert into game.purchases (player_id, receipt_to, cents, item, gift_note, bought_at)
    select n % 500, 'player' || n % 500 || '@example.com',
           99 + n % 7 * 100, jsonb_build_object('skin', n % 40),
           (array[null, '', e'Well played,\\n"champ"'])[1 + n % 3],
           now() - n * interval '15 minutes'
    from generate_series(20000, 1, -1) n;
create table game.sales_reports (slot timestamptz, cents bigint);
create procedure game.report_sales() language sql as $$
    insert into game.sales_reports
    select slot, (select sum(cents) from game.purchases
                  where bought_at >= slot - interval '1 day' and bought_at < slot)
    from cast(current_setting('pgdrain.slot') as timestamptz) slot
$$
"""
_EVENTS = """
insert into game.match_events
select n, n / 20, (array['spawn', 'move', 'hit', 'score'])[1 + mod(n, 4)],
       case when mod(n / 20, 100) = 7 then 'disputed' else 'final' end,
       now() - %(span)s * (1 - n::float / %(rows)s)
from generate_series(1, %(rows)s::int) n
"""


@dataclass(frozen=True)
class Count:
    expired: int
    live: int
    reports: int


@dataclass(frozen=True)
class Fingerprint:
    rows: int
    checksum: str


def fill(connection: Connection, rows: int) -> None:
    connection.execute(_SCHEMA)
    connection.execute(_EVENTS, {"rows": rows, "span": timedelta(days=DAYS)})
    connection.execute(f"alter table {TABLE} add primary key (id)")


def config(slot: datetime) -> str:
    """The policy and the job run daily at `slot`, so no second slot falls due during the demo."""
    return f"""
[policies.{POLICY}]
table    = "{TABLE}"
column   = "created_at"
keep     = "{KEEP_DAYS} days"
where    = "{WHERE}"
schedule = "0 {slot.hour} * * *"

[jobs.{JOB}]
sql      = "call game.report_sales()"
schedule = "0 {slot.hour} * * *"

[subjects.player]
table  = "game.players"
unlink = ["{PURCHASES}.player_id"]
scrub  = [{{ table = "{PURCHASES}", columns = ["receipt_to"] }}]
"""


def mistaken_policy(archive: str) -> str:
    return f"""
[policies.{MISTAKE}]
table    = "{PURCHASES}"
column   = "bought_at"
keep     = "{MISTAKEN_KEEP}"
archive  = "{archive}"
"""


def fingerprint(connection: Connection) -> Fingerprint:
    """The checksum covers every column of every purchase."""
    [row] = connection.execute(f"""
        select count(*), encode(sha256(convert_to(
                   coalesce(string_agg(purchase::text, '' order by id), ''), 'UTF8')), 'hex')
        from {PURCHASES} purchase""")
    return Fingerprint(*row)


def mentions(connection: Connection, archive: str) -> dict[str, int]:
    """How often the player's address stands in the tables, and in the files of an archive."""
    [(live,)] = connection.execute(
        f"select count(*) from (select one::text from game.players one union all"
        f" select one::text from {PURCHASES} one) each (text) where strpos(text, %s) > 0",
        [ADDRESS],
    )
    store = stores.at(archive)
    texts = (b"".join(store.read(path)) for path in store.files() if path.endswith(".gz"))
    return {
        "tables": live,
        "archive": sum(gzip.decompress(t).count(ADDRESS.encode()) for t in texts),
    }


def count(connection: Connection, slot: datetime) -> Count:
    query = f"""
        select count(*) filter (where expired), count(*) filter (where not expired),
               (select count(*) from game.sales_reports)
        from (select created_at < %s and {WHERE} as expired from {TABLE}) events"""
    [row] = connection.execute(query, [slot - timedelta(days=KEEP_DAYS)])
    return Count(*row)
