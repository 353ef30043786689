"""How a config differs from the applied one. `plan` shows that, and `apply` carries it out."""

from contextlib import suppress
from typing import Any, NamedTuple, cast

import msgspec
from msgspec import Struct

from pgdrain.config.models import Config, Limits, Policy, Scheduled, to_json
from pgdrain.config.section import Section
from pgdrain.config.stored import Unreadable, read_stored, stored_limits
from pgdrain.control import definitions, runs, settings
from pgdrain.engine.task import task_of
from pgdrain.operations import subjects
from pgdrain.operations.lookup import session_search_path
from pgdrain.store import Database, Transaction, schema
from pgdrain.tasks.erase.task import name_for


class Difference(NamedTuple):
    name: str
    old: definitions.Definition | None
    new: Scheduled | None

    @property
    def before(self) -> Scheduled | None:
        """None also if it cannot be read."""
        return readable(self.old) if self.old else None

    @property
    def why_runs_end(self) -> str | None:
        """None if its unfinished runs go on."""
        if not self.new:
            return "It was removed from the config."
        if not self.new.enabled:
            return "It was disabled in the config."
        is_same_kind = self.old and self.old.kind == self.new.kind
        follows = is_same_kind and task_of(self.new.kind).follows_changes
        return None if follows else "Its policy was changed."


def differences(
    tx: Transaction, applied: list[definitions.Definition], wanted: dict[str, Scheduled], path: str
) -> list[Difference]:
    """`path` is the search path under which the config would be applied."""
    stored = {one.name: one for one in applied}
    removed = [Difference(name, stored[name], None) for name in sorted(stored.keys() - wanted)]
    return removed + [
        Difference(name, stored.get(name), spec)
        for name, spec in wanted.items()
        if name not in stored or not _is_same(tx, stored[name], spec, path)
    ]


def readable(definition: definitions.Definition) -> Scheduled | None:
    with suppress(Unreadable):
        return cast(Scheduled, task_of(definition.kind).read(definition.spec))
    return None


def _is_same(tx: Transaction, old: definitions.Definition, spec: Scheduled, path: str) -> bool:
    if old.search_path != path or not (stored := readable(old)):
        return False
    if isinstance(spec, Policy):
        return stored == spec
    # Postgres compares payloads: to Python, 1 is true, and 1e300 changes on its way through jsonb.
    return definitions.matches(tx, old.name, to_json(spec))


class Change(Struct):
    applied: Any
    file: Any


class Changes(Struct):
    added: list[str]
    changed: dict[str, dict[str, Change]]
    removed: list[str]
    database: dict[str, Change]
    cancels: list[runs.Unfinished]


def changes(db: Database, only: str | None = None, **sections: Any) -> Changes:
    """With `only`, it leaves out all that is not about this policy or job."""
    config = read_stored(Config, sections, "config")
    wanted = {name: spec for name, spec in config.definitions.items() if only in (None, name)}
    path = session_search_path(db)
    with db.transaction(read_only=True) as tx:
        is_set_up = schema.is_there(tx)  # An older one stores its policies in another form.
        listed = definitions.listing(tx) if is_set_up else []
        applied = [one for one in listed if only in (None, one.name)]
        found = differences(tx, applied, wanted, path)
        ended = [one.name for one in found if one.old and one.why_runs_end]
        chosen = {name: one for name, one in config.subjects.items() if only in (None, name)}
        new = [subjects.Difference(name, False, None, one) for name, one in chosen.items()]
        more = subjects.differences(tx, chosen, path) if is_set_up else new
        more = [one for one in more if only in (None, one.name)]
        ended += [name_for(one.name) for one in more if one.was_applied]
        return Changes(
            added=[one.name for one in found if not one.old]
            + [one.name for one in more if not one.was_applied],
            changed={one.name: _keys(one, path) for one in found if one.old and one.new}
            | {one.name: _compared(one.old, one.new) for one in more if one.old and one.new},
            removed=[one.name for one in found if not one.new]
            + [one.name for one in more if not one.new],
            database=of_limits(tx, config.database) if is_set_up and only is None else {},
            cancels=runs.unfinished_by_name(tx, ended) if ended else [],
        )


def _keys(one: Difference, path: str) -> dict[str, Change]:
    """Empty if the applied one cannot be read, or is of the other kind."""
    before, new = one.before, one.new
    found = _compared(before, new) if before and new and type(before) is type(new) else {}
    if one.old and one.old.search_path != path:
        found["search_path"] = Change(one.old.search_path, path)
    return found


def of_limits(tx: Transaction, new: Limits) -> dict[str, Change]:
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
