"""How a config differs from the applied one, and what `apply` would cancel. It only reads."""

from typing import Any

import msgspec

from pgdrain.config import JobSpec, Limits, Policy
from pgdrain.config.section import Section
from pgdrain.config.stored import Unreadable, read_stored, stored_limits
from pgdrain.control import definitions, runs, settings
from pgdrain.control.definitions import Definition
from pgdrain.operations.apply import Spec, is_same, readable
from pgdrain.operations.plan import session_search_path
from pgdrain.store import Database, Transaction, ledger, schema

Keys = dict[str, Any]


def changes(
    db: Database,
    policies: dict[str, Keys],
    jobs: dict[str, Keys],
    database: Keys,
    only: str | None = None,
) -> dict[str, Any]:
    """With `only`, it leaves out all that is not about this policy or job."""
    wanted: dict[str, Spec] = {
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
        stored = {one.name: one for one in listed if only in (None, one.name)}
        changed = {
            name: _differences(old, wanted[name], path)
            for name, old in stored.items()
            if name in wanted and not is_same(tx, old, wanted[name], path)
        }
        removed = sorted(stored.keys() - wanted.keys())
        ended = [*removed, *(name for name in changed if _ends_runs(stored[name], wanted[name]))]
        cancelled = runs.unfinished_by_name(tx, ended) if ended else []
        limits = read_stored(Limits, database, "[database] section")
        return {
            "added": [name for name in wanted if name not in stored],
            "changed": changed,
            "removed": removed,
            "database": _of_limits(tx, limits) if is_set_up and only is None else {},
            "cancels": [one._asdict() for one in cancelled],
        }


def _ends_runs(old: Definition, new: Spec) -> bool:
    """A job's unfinished runs follow a change, unless it disables the job."""
    return not (old.kind == "job" and isinstance(new, JobSpec) and new.enabled)


def _differences(old: Definition, new: Spec, path: str) -> dict[str, Keys]:
    """Empty if the applied one cannot be read, or is of the other kind."""
    before = readable(old)
    found = _compared(before, new) if before and type(before) is type(new) else {}
    if old.search_path != path:
        found["search_path"] = {"applied": old.search_path, "file": path}
    return found


def _of_limits(tx: Transaction, new: Limits) -> dict[str, Keys]:
    try:
        return _compared(stored_limits(settings.limits(tx)), new)
    except Unreadable:
        return {}


def _compared(old: Section, new: Section) -> dict[str, Keys]:
    def plain(section: Section, key: str) -> Any:
        return msgspec.to_builtins(getattr(section, key), enc_hook=str)

    return {
        key: {"applied": plain(old, key), "file": plain(new, key)}
        for key in new.__struct_fields__
        if getattr(old, key) != getattr(new, key)
    }
