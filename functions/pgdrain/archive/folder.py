"""An archive in a folder."""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO

from pgdrain.archive.store import Missing, Store, StoreError, Taken, sha256

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


class Folder(Store):
    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, path: str, file: IO[bytes]) -> None:
        final = self._root / path
        with self._staged(final, file) as partial:
            if not _name_once(partial, final) and not self.holds(path, file):
                raise Taken(final)

    def replace(self, path: str, data: bytes, known: Container[str]) -> None:
        final, file = self._root / path, BytesIO(data)
        with self._staged(final, file) as partial:
            if not self.holds(path, file):
                with _locked(final.parent):
                    if sha256(self.read(path)) not in known:
                        raise Taken(final)
                    partial.replace(final)

    @contextmanager
    def _staged(self, final: Path, file: IO[bytes]) -> Iterator[Path]:
        """Yields a durable copy beside `final`, and makes the name that it gets durable too."""
        partial = final.with_name(f".{secrets.token_hex(4)}.partial")
        with _explained(final, "written"):
            new = [folder for folder in final.parents if not folder.exists()]
            for folder in reversed(new):
                with suppress(FileExistsError):
                    folder.mkdir(0o700)
                    _restrict(folder, 0o700)
            try:
                handle = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                with os.fdopen(handle, "wb") as copy:
                    _restrict(partial, 0o600)
                    file.seek(0)
                    shutil.copyfileobj(file, copy)
                    copy.flush()
                    os.fsync(handle)
                yield partial
            finally:
                partial.unlink(missing_ok=True)
            # An earlier try may have made the run's folders, and died before it synced them.
            of_the_run = self._root, *self._root.parents[:2]
            for folder in {final.parent, *of_the_run, *(one.parent for one in new)}:
                with _opened(folder) as handle:
                    os.fsync(handle)

    def read(self, path: str) -> Iterator[bytes]:
        whole = self._root / path
        with _explained(whole, "read"):
            if not whole.resolve().is_relative_to(self._root.resolve()):
                raise Missing(
                    f"{whole} leads out of the archive's folder. Put the file itself there."
                )
            if whole.exists() and not whole.is_file():
                raise Missing(f"{whole} is not a plain file. Put the file itself there.")
            with whole.open("rb") as file:
                yield from iter(lambda: file.read(2**20), b"")

    def folders(self) -> list[str]:
        with _explained(self._root, "read"):
            found = self._root.iterdir() if self._root.exists() else []
            return [one.name for one in found if one.is_dir()]

    def files(self) -> list[str]:
        if not self._root.parent.is_dir():  # Then nothing shows that the files are gone.
            raise StoreError(
                f"The folder {self._root.parent} is gone, or lies on another machine. Put it back, "
                "and give every worker the same folder."
            )

        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        with _explained(self._root, "read"):
            found = os.walk(self._root, onerror=fail)
            paths = [Path(folder, name) for folder, _, names in found for name in names]
        return [one.relative_to(self._root).as_posix() for one in paths]

    def remove(self, path: str) -> None:
        with _explained(whole := self._root / path, "removed"):
            whole.unlink(missing_ok=True)
        with suppress(OSError):  # A folder goes with its last file.
            whole.parent.rmdir()


def _restrict(path: Path, mode: int) -> None:
    """Gives the owner what the umask took. Some mounts fix the modes, and refuse any change."""
    if path.stat().st_mode & mode != mode:
        path.chmod(mode)


def _name_once(partial: Path, final: Path) -> bool:
    """False if the name is taken. A link, unlike a rename, cannot replace a file."""
    try:
        final.hardlink_to(partial)
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        with _locked(final.parent):
            if final.exists():
                return False
            partial.rename(final)
    return True


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """It does not wait, because a frozen process may hold the lock."""
    with _opened(folder) as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            said = f"Another process is writing in {folder}. If this lasts, stop that process."
            raise StoreError(said) from None
        yield


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        yield handle
    finally:
        os.close(handle)


@contextmanager
def _explained(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FileNotFoundError | NotADirectoryError) and verb == "read":
            raise Missing(f"{path} does not exist. Check the path, or put the file back.") from None
        cure = "Check the folder's path, its permissions and the free space."
        if isinstance(error, PermissionError):
            cure = "Run pgdrain as the user who owns the archive, or give the folder to this user."
        raise StoreError(f"{path} cannot be {verb}: {error.strerror}. {cure}") from None
