"""The schemas in which a policy's rows lie, and the settings under which its SQL is read there."""

from collections.abc import Callable, Container, Iterator
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from pgdrain.config import Policy
from pgdrain.errors import Busy, Code, Refused
from pgdrain.store import Database, quoted
from pgdrain.tables import catalog, names, relations

MOST_SCHEMAS = 10_000
T = TypeVar("T")


class Scope(NamedTuple):
    search_path: str  # as SQL
    cutoff: datetime
    slot: datetime
    schema: str | None = None  # the one in hand, under `schemas`

    def settings(self) -> dict[str, str]:
        return {
            "search_path": search_path(self.search_path, self.schema),
            "pgdrain.cutoff": f"'{self.cutoff.astimezone(UTC).isoformat()}'",
            "pgdrain.slot": f"'{self.slot.astimezone(UTC).isoformat()}'",
        }


def search_path(usual: str, schema: str | None) -> str:
    return f"{quoted(schema)}, {usual}" if schema else usual


class Schemas:
    """A policy without `schemas` has just one, whose name is empty."""

    def __init__(self, db: Database, policy: Policy) -> None:
        self._policy = policy
        self._has_matched_heir = dict(_find(db, policy)) if policy.schemas else {"": False}
        self.names = list(self._has_matched_heir)

    def each(
        self, scope: Scope, work: Callable[[Scope], T], done: Container[str] = ()
    ) -> Iterator[tuple[str, T | Refused | Busy]]:
        """A named schema may be refused alone. Any other error is the policy's, and is raised."""
        for name in (name for name in self.names if name not in done):
            outcome: T | Refused | Busy
            try:
                _require_usable(self._policy, name, self._has_matched_heir[name])
                outcome = work(scope._replace(schema=name or None))
            except (Refused, Busy) as error:
                if not name:
                    raise
                outcome = error
            yield name, outcome


def label(policy: Policy) -> str:
    """Stands for all of the policy's tables."""
    return ", ".join(f"{pattern}.{policy.table}" for pattern in policy.patterns)


def _find(db: Database, policy: Policy) -> list[tuple[str, bool]]:
    like = relations.like(policy.patterns)
    found = db.read(catalog.schemas_with, like, sorted(names.spellings(policy.table)))
    patterns = " or ".join(f'"{one}"' for one in policy.patterns)
    if not found:
        cure = "Only * is special in a pattern, and letter case counts."
        if any(schema for schema, _ in names.table_spellings(policy.table)):
            cure = "Write `table` without a schema."
        said = f"no schema that matches {patterns} has a table {policy.table}. {cure}"
        raise Refused(f"schemas: {said}", code=Code.BAD_SCHEMAS)
    if len(found) > MOST_SCHEMAS:
        raise Refused(
            f"schemas: {len(found):,} match {patterns}, and the limit is {MOST_SCHEMAS:,}. Share "
            "them out among several policies.",
            code=Code.BAD_SCHEMAS,
        )
    return found


def _require_usable(policy: Policy, name: str, has_matched_heir: bool) -> None:
    if has_matched_heir:
        raise Refused(
            f"schemas: {policy.table} in {name} has a partition or an inheritance child "
            "that the policy covers too. Match either the parent's schema or the children's.",
            code=Code.BAD_SCHEMAS,
        )
    if name == "$user":
        said = "a search path cannot name the schema $user. Rename it."
        raise Refused(f"schemas: {said}", code=Code.BAD_SCHEMAS)
