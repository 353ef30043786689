"""How a config's policies and jobs differ from the applied ones. `plan` and `apply` both ask."""

from contextlib import suppress
from typing import NamedTuple, cast

from pgdrain.config import Policy, to_json
from pgdrain.config.models import Scheduled
from pgdrain.config.stored import Unreadable
from pgdrain.control import definitions
from pgdrain.control.definitions import Definition, WithSchedule
from pgdrain.engine.task import task_of
from pgdrain.store import Transaction


class Difference(NamedTuple):
    name: str
    old: Definition | None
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


def find(
    tx: Transaction, applied: list[Definition], wanted: dict[str, Scheduled], path: str
) -> list[Difference]:
    """`path` is the search path under which the config would be applied."""
    stored = {one.name: one for one in applied}
    removed = [Difference(name, stored[name], None) for name in sorted(stored.keys() - wanted)]
    return removed + [
        Difference(name, stored.get(name), spec)
        for name, spec in wanted.items()
        if name not in stored or not _is_same(tx, stored[name], spec, path)
    ]


def readable(definition: Definition | WithSchedule) -> Scheduled | None:
    with suppress(Unreadable):
        return cast(Scheduled, task_of(definition.kind).read(definition.spec))
    return None


def _is_same(tx: Transaction, old: Definition, spec: Scheduled, path: str) -> bool:
    if old.search_path != path or not (stored := readable(old)):
        return False
    if isinstance(spec, Policy):
        return stored == spec
    # Postgres compares payloads: to Python, 1 is true, and 1e300 changes on its way through jsonb.
    return definitions.matches(tx, old.name, to_json(spec))
