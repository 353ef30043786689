"""Searches each file of each archive that has one of a subject's tables."""

from collections.abc import Iterator
from functools import cache

from pgdrain.archive.manifest import File, Manifest, Table
from pgdrain.archive.store import Missing, StoreError, sha256
from pgdrain.engine.endings import Wait
from pgdrain.errors import Refused
from pgdrain.rows.shapes import Shape
from pgdrain.tables import catalog
from pgdrain.tasks.erase.search import Purpose, Search, folders, parents
from pgdrain.tasks.erase.search.folders import Folder, NotYet
from pgdrain.tasks.erase.search.one_file import FileSearch, Unwritable
from pgdrain.tasks.erase.tree import Step

MOST_PARENTS = 100_000  # for which a file is searched at once


class Archives:
    def __init__(self, search: Search, purpose: Purpose) -> None:
        self._search, self._purpose, self._db = search, purpose, search.db
        self._table_of = cache(self._look_up)

    def search(self) -> bool:
        """Says whether any file had yet to be searched for some parents."""
        found, had_parents = self._folders(), False
        searched = dict(self._db.read(parents.searched, self._search.run_id)) if found else {}
        for folder in found:
            try:
                for manifest, table, file in self._files(folder):
                    had_parents |= self._in_file(folder, manifest, table, file, searched)
            except (StoreError, Refused) as error:
                self._cannot_reach(self._search.requests, folder.location, error)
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
            try:
                found += list(folders.unrecorded(self._db, root, found))
            except StoreError as error:
                self._cannot_reach(self._search.requests, root, error)
        return found

    def _files(self, folder: Folder) -> Iterator[tuple[Manifest, Table, File]]:
        limits, tidies = self._search.batcher.limits, self._purpose.acts
        found = folders.read(
            self._db, folder, limits, lambda shape: bool(self._steps(shape)), tidies
        )
        for table in found.tables if found else ():
            if found and self._steps(table.shape):
                yield from ((found, table, file) for file in table.files)

    def _in_file(
        self, folder: Folder, found: Manifest, table: Table, file: File, searched: dict[str, int]
    ) -> bool:
        search, shape = self._search, table.shape
        oid = self._table_of(shape.names, shape.oid)
        one = FileSearch(
            search, self._purpose, folder, found.started_at, shape, oid, self._steps(shape)
        )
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

    def _cannot_reach(self, requests: list[int], location: str, error: Exception) -> None:
        said = f"The archive {location} may still have its rows. {error}"
        self._purpose.cannot_reach(requests, location, said, isinstance(error, NotYet))

    def _steps(self, shape: Shape) -> list[Step]:
        return self._search.tree.of_table(self._table_of(shape.names, shape.oid))

    def _look_up(self, names: tuple[str, str], oid: int) -> int:
        """A table that has been renamed is known by its oid."""
        found = self._db.read(catalog.find_table, *names)
        return found.whole if found else oid
