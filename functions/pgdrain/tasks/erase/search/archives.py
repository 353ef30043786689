"""Searches each file of each archive that has one of a subject's tables."""

from collections.abc import Iterator
from contextlib import contextmanager

from pgdrain.archive.manifest import File, Manifest, Table
from pgdrain.archive.store import Missing, StoreError, sha256
from pgdrain.engine.endings import Wait
from pgdrain.errors import Refused
from pgdrain.tasks.erase.search import Purpose, Search, folders, parents
from pgdrain.tasks.erase.search.archived_tables import ArchivedTables, Unplaced
from pgdrain.tasks.erase.search.folders import Folder, NotYet
from pgdrain.tasks.erase.search.one_file import FileSearch, Unwritable
from pgdrain.tasks.erase.search.tables import Tables

MOST_PARENTS = 100_000  # for which a file is searched at once


def everywhere(search: Search, purpose: Purpose) -> None:
    """Searches tables and archives in turn, until neither has led to a new parent."""
    tables, archives = Tables(search, purpose), Archives(search, purpose)
    while tables.search() or archives.search():
        pass


class Archives:
    def __init__(self, search: Search, purpose: Purpose) -> None:
        self._search, self._purpose, self._db = search, purpose, search.db
        self._tables = ArchivedTables(search.db, search.tree)

    def search(self) -> bool:
        """Says whether any file had yet to be searched for some parents."""
        found, had_parents = self._folders(), False
        searched = dict(self._db.read(parents.searched, self._search.run_id)) if found else {}
        for folder in found:
            with self._reaching(folder.location):
                for manifest, table, file in self._files(folder):
                    with self._reaching(folder.location):
                        had_parents |= self._in_file(folder, manifest, table, file, searched)
        return had_parents

    def have_scrubs(self) -> bool:
        """Whether any has values that a policy scrubbed. Only their rows' keys lead to those."""
        for folder in self._folders():
            try:
                if any(table.changed and table.is_own for _, table, _ in self._files(folder)):
                    return True
            except (StoreError, Refused):
                return True
        return False

    def _folders(self) -> list[Folder]:
        found, roots = folders.find(self._db)
        for root in roots:
            with self._reaching(root):
                found += list(folders.unrecorded(self._db, root, found))
        return found

    def _files(self, folder: Folder) -> Iterator[tuple[Manifest, Table, File]]:
        limits, tidies = self._search.batcher.limits, self._purpose.acts
        if found := folders.read(self._db, folder, limits, self._tables.matters, tidies):
            # A survey goes down from the parents. An erasure takes their children first.
            for table in reversed(found.tables) if self._purpose.acts else found.tables:
                if self._tables.matters(table.shape):
                    yield from ((found, table, file) for file in table.files)

    def _in_file(
        self, folder: Folder, found: Manifest, table: Table, file: File, searched: dict[str, int]
    ) -> bool:
        search, shape = self._search, table.shape
        self._tables.require_placed(shape)
        one = FileSearch(search, self._purpose, folder, found, shape, self._tables)
        after, had_parents = searched.get(self._name(one, file), 0), False
        first = file
        while one.parent_names and (ids := search.parents(one.parent_names, after, MOST_PARENTS)):
            try:
                file, is_clean = one.search(file, ids)
            except Unwritable as error:
                self._cannot_reach(error.requests, folder.location, error.cause)
                return False
            except Missing:
                if all(other != file for _, _, other in self._files(folder)):
                    raise Wait("another erasure has just rewritten a file") from None
                raise
            after, had_parents = ids[-1], True
            if not is_clean or file != first:
                first = File("", 0, 0, 0, "")  # The next round must search it again from the start.
            else:
                self._db.once(parents.note_searched, search.run_id, self._name(one, file), after)
        return had_parents

    def _name(self, one: FileSearch, file: File) -> str:
        about = self._purpose.name, one.folder.location, file.path, one.ways_in_words
        return sha256([repr(about).encode()])

    @contextmanager
    def _reaching(self, location: str) -> Iterator[None]:
        try:
            yield
        except (StoreError, Refused) as error:
            self._cannot_reach(self._search.requests, location, error)

    def _cannot_reach(self, requests: list[int], location: str, error: Exception) -> None:
        said = f"The archive {location} may still have its rows. {error}"
        if isinstance(error, Unplaced):
            self._purpose.cannot_place(requests, location, said)
        else:
            self._purpose.cannot_reach(requests, location, said, isinstance(error, NotYet))
