"""Keeps each database to the run folders that it made itself.

A database cannot know whether it is a copy, or has taken the original's place. So neither writes
into the folder that it has inherited. It makes a new one, and copies the run's earlier files there.
"""

import logging
import secrets
import socket
from contextlib import suppress
from tempfile import TemporaryFile

from pgdrain.archive import archives, stores
from pgdrain.archive.store import StoreError
from pgdrain.control import definitions, settings
from pgdrain.errors import Refused
from pgdrain.store import Database, Transaction

log = logging.getLogger(__name__)


def route(tx: Transaction) -> str:
    """How this process reaches the server. A local address means another server on each machine."""
    info = tx.connection.info
    is_local = info.hostaddr in ("", "::1") or info.hostaddr.startswith("127.")
    return f"{info.host} {info.port} {socket.gethostname() if is_local else ''}"


def new_location(tx: Transaction, old: str) -> str:
    """It lies under the policy's present `archive`, which a copy may have changed."""
    root, policy, name = old.rsplit("/", 2)
    applied = definitions.policies(tx, "archive").get(policy)
    with suppress(Refused):
        if applied and (present := applied[0].archive):
            root = stores.resolved(present, settings.get(tx).folder)
    return f"{root}/{policy}/{name.rpartition('-')[0]}-{secrets.token_hex(4)}"


def bring_files(db: Database, held: archives.Claim) -> None:
    """Copies the files that lie in a folder which the run has left, while the lease lasts."""
    for path, folder in db.once(archives.files_left, held.run_id):
        with TemporaryFile() as copy:
            try:
                copy.writelines(stores.at(folder).read(path))
            except StoreError as error:
                raise StoreError(
                    f"The archive goes on in {held.location}, and needs the run's earlier files "
                    f"there. {error}"
                ) from None
            stores.at(held.location).put(path, copy)
        with db.transaction() as tx:
            if not archives.renew(tx, held):
                return
            archives.note_brought(tx, held.run_id, path)
        log.info("archive file copied", extra={"run_id": held.run_id, "file": path})


def way_out(run_id: int) -> str:
    """The cure for a folder that holds what this database did not write. It changes no file."""
    return (
        "To have the run's archive written to a new folder, run "
        f"`SELECT pgdrain.new_archive_folder({run_id})` in this database."
    )
