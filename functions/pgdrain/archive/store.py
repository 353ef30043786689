"""What every place that can hold an archive provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from typing import IO

from pgdrain.errors import Code, PgdrainError


class StoreError(PgdrainError):
    code = Code.ARCHIVE_FAILED


class Missing(StoreError):
    code = Code.ARCHIVE_DAMAGED


class Taken(StoreError):
    """The caller adds the cure, which depends on the run."""

    def __init__(self, place: object) -> None:
        super().__init__(
            f"{place} holds other bytes than this database wrote, and stays as it is. Most likely "
            "a copy of the database wrote it."
        )


class Store(ABC):
    """A path is relative, with slashes. Every failure is a `StoreError` that names its cure."""

    @abstractmethod
    def put(self, path: str, file: IO[bytes]) -> None:
        """Writes the whole file or nothing, and returns once it is durable.

        A file that is there stays as it is. If it has other bytes, that raises `Taken`.
        """

    @abstractmethod
    def replace(self, path: str, data: bytes, known: Container[str]) -> None:
        """Replaces a file in one step if its SHA-256 is `known`, and otherwise raises `Taken`."""

    @abstractmethod
    def read(self, path: str) -> Iterator[bytes]: ...

    @abstractmethod
    def folders(self) -> list[str]:
        """The names of the folders straight under this one."""

    @abstractmethod
    def files(self) -> list[str]:
        """The path of every file under this folder, even if only an old version of it is left."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Removes a file for good, with all of its versions. It need not exist."""

    def holds(self, path: str, file: IO[bytes]) -> bool:
        file.seek(0)
        return all(file.read(len(piece)) == piece for piece in self.read(path)) and not file.read(1)


def sha256(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
