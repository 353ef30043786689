"""`history`: past runs, a page at a time. It only reads."""

from datetime import datetime

from msgspec import Struct

from pgdrain.control import definitions, schedules
from pgdrain.control import history as record
from pgdrain.operations.lookup import control_tables, instant, unknown
from pgdrain.store import Database

PAGE = 2000


class Page(Struct):
    runs: list[record.Entry]
    before: int | None
    gone_to: datetime | None


def history(
    db: Database,
    name: str | None = None,
    since: str | None = None,
    before: int | None = None,
    most: int = PAGE,
) -> Page:
    """The newest first. If there are more, `before` in the result asks for the next page."""
    earliest, most = None if since is None else instant(since, "--since"), min(most, PAGE)
    with control_tables(db, read_only=True) as tx:
        found = record.entries(tx, name, earliest, before, most + 1)
        if name is not None and not (found or record.entries(tx, name, None, None, 1)):
            is_applied = any(one.name == name for one in definitions.listing(tx))
            if not (is_applied or schedules.find(tx, name)):
                raise unknown(tx, name)
        gone_to = record.gone_to(tx, earliest)
    return Page(found[:most], found[most - 1].run_id if found[most:] else None, gone_to)
