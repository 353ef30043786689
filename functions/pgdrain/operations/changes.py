"""How a config differs from the applied one, and what `apply` would cancel. It only reads."""

from typing import Any

import msgspec
from msgspec import Struct

from pgdrain.config import JobSpec, Limits, Policy
from pgdrain.config.models import Scheduled
from pgdrain.config.section import Section
from pgdrain.config.stored import Unreadable, read_stored, stored_limits
from pgdrain.control import definitions, runs, settings
from pgdrain.control.runs import Unfinished
from pgdrain.operations import differences
from pgdrain.operations.differences import Difference
from pgdrain.operations.lookup import session_search_path
from pgdrain.store import Database, Transaction, ledger, schema

Keys = dict[str, Any]


class Change(Struct):
    applied: Any
    file: Any


class Changes(Struct):
    added: list[str]
    changed: dict[str, dict[str, Change]]
    removed: list[str]
    database: dict[str, Change]
    cancels: list[Unfinished]


def changes(
    db: Database,
    policies: dict[str, Keys],
    jobs: dict[str, Keys],
    database: Keys,
    only: str | None = None,
) -> Changes:
    """With `only`, it leaves out all that is not about this policy or job."""
    wanted: dict[str, Scheduled] = {
        n: read_stored(Policy, keys, "policy") for n, keys in policies.items()
    }
    wanted |= {name: read_stored(JobSpec, keys, "job") for name, keys in jobs.items()}
    wanted = {name: spec for name, spec in wanted.items() if only in (None, name)}
    path = session_search_path(db)
    with db.transaction(read_only=True) as tx:
        is_set_up = ledger.find(tx).has_ledger
        if is_set_up:  # An older control schema stores its policies in another form.
            schema.require(tx)
        listed = definitions.listing(tx) if is_set_up else []
        applied = [one for one in listed if only in (None, one.name)]
        found = differences.find(tx, applied, wanted, path)
        ended = [one.name for one in found if one.old and one.why_runs_end]
        limits = read_stored(Limits, database, "[database] section")
        return Changes(
            added=[one.name for one in found if not one.old],
            changed={one.name: _keys(one, path) for one in found if one.old and one.new},
            removed=[one.name for one in found if not one.new],
            database=_of_limits(tx, limits) if is_set_up and only is None else {},
            cancels=runs.unfinished_by_name(tx, ended) if ended else [],
        )


def _keys(one: Difference, path: str) -> dict[str, Change]:
    """Empty if the applied one cannot be read, or is of the other kind."""
    before, new = one.before, one.new
    found = _compared(before, new) if before and new and type(before) is type(new) else {}
    if one.old and one.old.search_path != path:
        found["search_path"] = Change(one.old.search_path, path)
    return found


def _of_limits(tx: Transaction, new: Limits) -> dict[str, Change]:
    try:
        return _compared(stored_limits(settings.get(tx).limits), new)
    except Unreadable:
        return {}


def _compared(old: Section, new: Section) -> dict[str, Change]:
    def plain(section: Section, key: str) -> Any:
        return msgspec.to_builtins(getattr(section, key), enc_hook=str)

    return {
        key: Change(plain(old, key), plain(new, key))
        for key in new.__struct_fields__
        if getattr(old, key) != getattr(new, key)
    }
