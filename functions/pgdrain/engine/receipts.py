"""What is told of a run. docs/reference.md explains each field."""

from datetime import datetime

from msgspec import Struct

from pgdrain.control import RunState
from pgdrain.control.blocked_rows import Listed
from pgdrain.control.ranges import InError, RangeCounts
from pgdrain.engine.advice import Step
from pgdrain.errors import Notice


class Planning(Struct):
    done: int
    total: int


class Written(Struct):
    location: str | None
    files: int
    bytes: int
    pending_bytes: int
    error: str | None
    removed_at: datetime | None


class Restored(Struct, rename={"sources": "from"}):
    sources: tuple[str, ...]
    into: str | None
    keys_not_found: list[tuple[str, ...]]
    children_left_out: dict[str, int]
    links: dict[str, int]
    links_left_out: dict[str, int]
    why_left_out: dict[str, int]


class Expired(Struct):
    runs_removed: list[int]
    bytes_removed: int
    archives_held: int


class OwnRows(Struct, kw_only=True):
    """Of a policy's own table. Only one of the two can be above 0."""

    rows_deleted: int = 0
    rows_scrubbed: int = 0


class Summary(OwnRows, kw_only=True):
    """The part of a receipt whose size does not grow with the run."""

    run_id: int
    policy: str
    kind: str
    schedule: str | None
    state: RunState
    reason: str | None
    reason_code: str | None
    reason_sql: str | None
    waiting_on: str | None
    unattended: bool
    abandoned: bool
    cleared: bool
    last_error: str | None
    slot: datetime
    last_slot: datetime | None
    cutoff: datetime | None
    started_at: datetime
    finished_at: datetime | None
    deadline: datetime | None
    seconds: float
    verb: str | None
    rows: int
    children: dict[str, int]
    rows_blocked: int
    estimated_rows: int | None
    ranges: RangeCounts
    progress: float = 0
    rows_per_second: int | None = None
    seconds_left: int | None = None
    will_miss_deadline: bool = False
    slowed_by: str | None = None
    next_step: Step | None = None
    # The rest is filled in by the kinds of run that have it.
    action: str | None = None
    planning: Planning | None = None
    rows_unlinked: int = 0
    archive: Written | None = None
    moved_to: str | None = None
    rows_restored: int = 0
    rows_present: int = 0
    restore: Restored | None = None
    expiry: Expired | None = None

    @property
    def subject(self) -> str:
        return f"run {self.run_id} of {self.schedule or self.policy}"


class Walked(OwnRows):
    table: str
    walk: str
    why: str


class Removed(Struct):
    table: str
    outcome: str
    estimated_rows: int


class InSchema(OwnRows):
    schema: str
    rows_blocked: int
    ranges_quarantined: int
    refusal: str | None
    notice: Notice | None


class Reclaim(Struct):
    table: str
    bytes: int
    sql: str
    command: str | None


class Disk(Struct):
    reusable_bytes: int
    note: str
    reclaim: list[Reclaim]
    vacuum_held_by: list[str]


class Receipt(Summary, kw_only=True):
    table: str | None
    errors: list[InError]
    blocked: list[Listed]
    warnings: list[str]
    notices: list[Notice]
    tables: list[Walked] = []
    partitions: list[Removed] = []
    partitions_exempt: list[str] = []
    schemas: list[InSchema] | None = None
    schemas_covered: int | None = None
    disk: Disk | None = None
