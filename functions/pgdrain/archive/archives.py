"""Each run's archive: where it lies, what has been written, and the lease on writing more."""

from datetime import datetime
from typing import NamedTuple

from pgdrain.store import Json, Transaction, query

# In a segment, unless one batch has more. Each is an open file until it is written.
MOST_TABLES = 32


class Archive(NamedTuple):
    location: str
    opened_at: datetime | None
    is_drained: bool
    is_closed: bool
    files: int
    bytes: int
    pending_bytes: int
    error: str | None
    removed_at: datetime | None


class Claim(NamedTuple):
    run_id: int
    token: int
    lease: float
    location: str
    ending: str | None
    is_own: bool  # This database made the folder.
    manifests: list[str]


class File(NamedTuple):
    path: str
    segment: int
    shape: Json
    rows: int
    bytes: int
    sha256: str


class Unfinished(NamedTuple):
    """It cannot be written, or its run is over and nothing is writing it."""

    run_id: int
    name: str
    pending_bytes: int
    error: str | None


@query
def create(tx: Transaction, run_id: int, root: str, under: str) -> None:
    """The folder gets its final name when it is opened."""


@query
def find(tx: Transaction, run_id: int) -> Archive | None: ...
@query
def with_rows(tx: Transaction, name: str) -> list[int]:
    """The policy's runs that have archived anything, the latest first."""


@query
def lock(tx: Transaction, run_id: int, route: str) -> tuple[str, bool, bool, bool] | None:
    """Its location, whether it is open, whether this database made it, and whether it is full."""


@query
def lock_at(tx: Transaction, run_id: int, location: str) -> bool:
    """False if the run's folder is now another."""


@query
def move(tx: Transaction, run_id: int, location: str, route: str) -> None:
    """Gives the run a new folder, which this database owns. Its files so far are yet to follow."""


@query
def files_left(tx: Transaction, run_id: int) -> list[tuple[str, str]]: ...
@query
def note_brought(tx: Transaction, run_id: int, path: str) -> None: ...
@query
def add_manifest(tx: Transaction, run_id: int, sha256: str) -> list[str]:
    """Notes a manifest that is about to be sent. Returns all that were sent to the folder."""


@query
def note_opened(tx: Transaction, run_id: int, location: str) -> bool: ...
@query
def doubt_manifest(tx: Transaction, run_id: int) -> None:
    """Has it written again, because a writer that lost its lease may have replaced a later one."""


@query
def origins(tx: Transaction) -> list[str]: ...


@query
def note_error(tx: Transaction, run_id: int, error: str) -> None: ...
@query
def due(tx: Transaction, segment_bytes: int, most_tables: int = MOST_TABLES) -> list[int]: ...
@query
def any_ends(tx: Transaction) -> bool:
    """Whether one has yet to be finished, and nothing has kept it from that."""


@query
def claim(tx: Transaction, run_id: int, lease: float, route: str) -> Claim | None: ...
@query
def renew(tx: Transaction, held: Claim) -> bool: ...
@query
def note_manifest(tx: Transaction, held: Claim) -> bool: ...
@query
def release(tx: Transaction, held: Claim) -> None: ...
@query
def set_drained(tx: Transaction, run_id: int, drained: bool) -> None: ...
@query
def close_if_complete(tx: Transaction, run_id: int) -> bool:
    """True if every row is written out, and the manifest says that the run is complete."""


@query
def add_files(tx: Transaction, run_id: int, files: Json) -> int:
    """Returns a size that the manifest does not exceed."""


@query
def note_size(tx: Transaction, run_id: int, listed_bytes: int, is_full: bool) -> None: ...
@query
def files(tx: Transaction, run_id: int) -> list[tuple[str, Json]]:
    """Each shape as JSON, with its files in the form that a manifest has."""


@query
def note_split(
    tx: Transaction, run_id: int, home: str, condition: str, key: list[str] | None
) -> None:
    """Records a row whose family has lost a part. Without `key`, the row has gone too."""


@query
def split_before(tx: Transaction, policy: str, run_id: int) -> list[tuple[int, list[str]]]:
    """The keys of the families that earlier runs left unfinished, each with that run."""


@query
def backlog(tx: Transaction, root: str) -> tuple[int, str | None]: ...
@query
def unfinished(tx: Transaction) -> list[Unfinished]: ...
@query
def whole_restore(tx: Transaction, policy: str) -> int | None:
    """A restore that is putting all of a run's rows back into the policy's tables."""
