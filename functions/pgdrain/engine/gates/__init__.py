"""Reasons for a run to wait between batches. To add one, write its module and list it here.

The tick asks the gates before it publishes. A worker asks before its first batch, and then once a
second. A closed gate is stored on the run, where every batch sees it (stored.py), and `status`
shows it.
"""

from pgdrain.config import Limits
from pgdrain.engine.gates.base import Gate
from pgdrain.engine.gates.replication import Replication
from pgdrain.engine.gates.window import OutsideWindow
from pgdrain.engine.rules import Rules
from pgdrain.engine.task import Closed, task_of
from pgdrain.store import Database, Json

GATES: list[type[Gate]] = [OutsideWindow, Replication]


class Gates:
    """All the gates, as they are at one moment. It may be asked about many runs."""

    def __init__(self, db: Database, limits: Limits) -> None:
        self._db, self._limits, self._gates = db, limits, [kind(db, limits) for kind in GATES]

    def first_closed(self, kind: str, spec: Json) -> Closed | None:
        rules = Rules.of(spec)
        shared = next(filter(None, (gate.check(rules) for gate in self._gates)), None)
        return shared or task_of(kind).closed(self._db, self._limits, spec)


__all__ = ["GATES", "Closed", "Gate", "Gates"]
