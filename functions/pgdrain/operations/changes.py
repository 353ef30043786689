"""How a config differs from the applied one. `plan` shows that, and `apply` carries it out."""

from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from msgspec import Struct

from pgdrain.config.models import Config, Limits, Policy, Scheduled, to_json
from pgdrain.config.section import Section
from pgdrain.config.stored import Unreadable, read_stored, stored_limits
from pgdrain.control import definitions, runs, settings
from pgdrain.control import subjects as applied_subjects
from pgdrain.engine.task import task_of
from pgdrain.operations import subjects
from pgdrain.operations.lookup import session_search_path
from pgdrain.store import Database, Transaction, schema
from pgdrain.tasks.erase.task import name_for

S = TypeVar("S", bound=Section)


class Difference(NamedTuple):
    """Of a policy or a job. A subject's has the same first four members."""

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
        stored = (
            [one for one in applied_subjects.listing(tx) if only in (None, one.name)]
            if is_set_up
            else []
        )
        of_subjects = subjects.differences(stored, chosen, path)
        ended += [name_for(one.name) for one in of_subjects if one.old]
        added, changed, removed = sorted_out([*found, *of_subjects], path)
        return Changes(
            *(added, changed, removed),
            database=of_limits(tx, config.database) if is_set_up and only is None else {},
            cancels=runs.unfinished_by_name(tx, ended) if ended else [],
        )


def sorted_out(
    each: list[Difference | subjects.Difference], path: str
) -> tuple[list[str], dict[str, dict[str, Change]], list[str]]:
    """Those that are added, changed and removed."""
    return (
        [one.name for one in each if not one.old],
        {
            one.name: compared(one.before, one.new, one.old.search_path, path)
            for one in each
            if one.old and one.new
        },
        [one.name for one in each if not one.new],
    )


def of_limits(tx: Transaction, new: Limits) -> dict[str, Change]:
    try:
        return compared(stored_limits(settings.get(tx).limits), new)
    except Unreadable:
        return {}


def compared(
    old: Section | None, new: Section, old_path: str | None = None, new_path: str | None = None
) -> dict[str, Change]:
    """It has no keys of theirs if the old one cannot be read, or is of another kind."""

    def plain(section: Section, key: str) -> Any:
        return msgspec.to_builtins(getattr(section, key), enc_hook=str)

    found = {
        key: Change(plain(old, key), plain(new, key))
        for key in new.__struct_fields__
        if old and type(old) is type(new) and getattr(old, key) != getattr(new, key)
    }
    return found | ({"search_path": Change(old_path, new_path)} if old_path != new_path else {})
