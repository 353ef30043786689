"""Searches one file of an archive, and rewrites it without what the steps take.

Its rows go through a temporary table, where the same statements run as on the live one. Where a way
only compares two columns, just the rows that have one of the parents' values are sent there.
"""

import io
import marshal
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile
from typing import IO

import msgspec

from pgdrain.archive import files, fit, lines, records, rewrites, stage
from pgdrain.archive.manifest import File, Manifest
from pgdrain.archive.stage import LINE, Rows, Stage
from pgdrain.archive.store import Missing, StoreError
from pgdrain.engine.batches.batcher import Batch
from pgdrain.engine.endings import Wait
from pgdrain.errors import Code, Refused
from pgdrain.rows.shapes import Shape
from pgdrain.store import Transaction, listed, quoted
from pgdrain.tables import catalog
from pgdrain.tasks.erase.search import Found, Purpose, Search, parents
from pgdrain.tasks.erase.search.archived_tables import ArchivedTables
from pgdrain.tasks.erase.search.folders import NOT_OURS, Folder
from pgdrain.tasks.erase.search.statements import Statements
from pgdrain.tasks.erase.tree import Archived, Fate, Place, Step, Way

_STAGED_BYTES, _STAGED_ROWS = 8 * 2**20, 50_000
# Two values of one of these kinds are equal only if their texts are.
_KINDS = dict.fromkeys(("smallint", "integer", "bigint"), "number") | {"uuid": "uuid"}
_KINDS |= dict.fromkeys(("text", "character varying"), "text")
_PLAIN_COLLATIONS = ("", 'COLLATE "default"', 'COLLATE "C"')
_Picked = list[tuple[int, bytes]]  # some rows, each with its line


@dataclass
class Unwritable(Exception):
    requests: list[int]  # that have rows in the file
    cause: Exception


class FileSearch:
    def __init__(
        self,
        search: Search,
        purpose: Purpose,
        folder: Folder,
        found: Manifest,
        shape: Shape,
        tables: ArchivedTables,
    ) -> None:
        self._search, self._purpose, self._db = search, purpose, search.db
        self.folder, self._shape = folder, shape
        steps, oid = tables.steps(shape), tables.oid_of(shape)
        table = steps[0].table
        is_heir = oid != table.oid
        live = self._db.read(catalog.columns, oid) if is_heir else [*steps[0].columns.values()]
        self._fit = fit.of(shape, oid, live, fit.Choices(accepts_changes=True))
        has = frozenset(one.name for one in self._fit.columns.values())
        afters = dict.fromkeys(has, "") if shape.changed else None
        tables.require_a_way(shape, has)
        archived = Archived(
            found.id, found.started_at.isoformat(), folder.is_own, self._went_by(found)
        )
        self._place = Place("", table.label, table.oid, has, afters, (), archived)
        self._steps = [step for step in steps if purpose.wants(step, self._place)]
        self._ways = [(step, way) for step in self._steps for way in self._place.ways(step)]
        self.parent_names = sorted({way.parent for _, way in self._ways})
        self.ways_in_words = [f"{step.name} {way.name}" for step, way in self._ways]
        self._needed = {name for step in self._steps for name in tables.needed(step)}
        self._require_no_doubt(self._fit.doubts(shape, self._needed))
        self._needed |= {one.column for step in self._steps for one in step.new_values}

    def search(self, file: File, ids: list[int]) -> tuple[File, bool]:
        """Returns the file that stands in its place afterwards, and whether nothing is left."""
        sought, by_way = self._sought(ids)
        exempt = self._search.exempt(self._steps[0], self._place)
        self._needed |= self._search.read_by_holds(self._steps[0]) if exempt else set()
        spans: list[lines.Span] = []
        with TemporaryFile() as copy, TemporaryFile() as edits:
            files.download(self.folder.location, file, copy)
            rewrite = _Rewrite(edits)
            for picked in self._picked(file, copy, spans, sought):
                work = partial(self._in_stage, picked, by_way, exempt, rewrite, file)
                self._search.batcher.run(work)
            if not rewrite.taken:
                return file, rewrite.is_clean
            try:
                return self._replace(file, copy, spans, rewrite), rewrite.is_clean
            except Missing:
                raise
            except StoreError as error:
                raise Unwritable(rewrite.requests, error) from None

    def _went_by(self, found: Manifest) -> tuple[str, ...]:
        shape, now = self._shape, self._fit.columns
        if shape.is_own or shape.changed or found.split_families or len(shape.parents) != 1:
            return ()
        return tuple(now[name].name for name in shape.parents[0].columns if name in now)

    def _sought(
        self, ids: list[int]
    ) -> tuple[set[bytes] | None, list[list[int] | dict[bytes, list[int]]]]:
        """The values of which a row must have one, if known, and the parents of each way."""
        by_way: list[list[int] | dict[bytes, list[int]]] = []
        for step, way in self._ways:
            by_value, column = defaultdict(list), self._plain_column(step, way)
            for id, value in (
                self._db.read(parents.values, ids, way.parent, column) if column else ()
            ):
                by_value[b"" if lines.needs_quotes(value) else value.encode()].append(id)
            if not column or b"" in by_value:
                by_way.append(self._search.parents([way.parent], ids[0] - 1, len(ids), ids[-1]))
            else:
                by_way.append(dict(by_value))
        if any(isinstance(one, list) and one for one in by_way):
            return None, by_way
        return {value for one in by_way if isinstance(one, dict) for value in one}, by_way

    def _plain_column(self, step: Step, way: Way) -> str | None:
        """A column of the parent whose text a matching row has in the file."""
        archived = {c.name: c for c in self._shape.columns}
        was = {new.name: archived[old].type for old, new in self._fit.columns.items()}
        for child, parent in reversed(way.equal):
            both = step.columns[child], self._search.tree.step(way.parent).columns[parent]
            kinds = {_KINDS.get(name) for name in (was[child], *(one.bare for one in both))}
            if (
                len(kinds) == 1
                and all(kinds)
                and all(c.collation in _PLAIN_COLLATIONS for c in both)
            ):
                return parent
        return None

    def _picked(
        self, file: File, copy: IO[bytes], spans: list[lines.Span], sought: set[bytes] | None
    ) -> Iterator[_Picked]:
        picked, size = _Picked(), 0
        try:
            for piece in lines.read(copy, file.bytes, spans):
                picked += (more := list(piece.having(sought)))
                size += sum(len(row) for _, row in more)
                if size >= _STAGED_BYTES or len(picked) >= _STAGED_ROWS:
                    yield picked
                    picked, size = [], 0
        except (zlib.error, EOFError):
            raise files.damaged(self.folder.location, file, "it is not whole gzip") from None
        yield picked  # Even without rows, its batch renews the lease and obeys the gates.

    def _in_stage(
        self,
        picked: _Picked,
        by_way: list[list[int] | dict[bytes, list[int]]],
        exempt: str | None,
        rewrite: "_Rewrite",
        file: File,
        batch: Batch,
    ) -> None:
        tx, purpose = batch.tx, self._purpose
        self._search.save(batch)
        if not picked:
            return
        staged, place = self._stage(tx, picked)
        is_many = any(isinstance(one, dict) and len(one) > 1000 for one in by_way)
        values = {value for _, row in picked for value in row.split(b",")} if is_many else None
        changed: dict[int, set[str] | None] = {}  # the columns, or None for a row that goes
        for (step, way), known in zip(self._ways, by_way, strict=True):
            if isinstance(known, dict):
                known = [
                    id for v, some in known.items() if values is None or v in values for id in some
                ]
            sql = Statements(self._search, purpose, step, way, place, exempt)
            if not (known and sql.is_needed):
                continue
            found = self._search.judge(tx, sql.judge_all(known), sql.notes_parents)
            done = [one for one in found if one.is_done]
            left = [self._located(one, picked, staged, file) for one in found if not one.is_done]
            purpose.take(tx, step, place, left)
            rewrite.is_clean &= not (left and purpose.acts)
            rewrite.taken.update((step, one.request) for one in done)
            columns = {one.column for one in sql.new_values}
            for n in (int(one.row) for one in done):
                before = changed.get(n, set())
                changed[n] = (
                    None if step.fate is Fate.DELETED or before is None else before | columns
                )
        rewrite.add(self._edits(tx, staged, picked, changed))

    def _located(self, one: Found, picked: _Picked, staged: Stage, file: File) -> Found:
        """With its place in the archive, and the archived names of the columns that are gone."""
        shown, own = one.shown, zip(staged.columns, self._shape.fields, strict=True)
        if shown and (
            names := {name: old.name for name, old in own if name not in (self._place.has or ())}
        ):
            row = msgspec.json.decode(shown, type=dict[str, msgspec.Raw])
            shown = msgspec.json.encode({names.get(k, k): v for k, v in row.items()}).decode()
        line = picked[int(one.row) - 1][0]
        return one._replace(row=f"{self.folder.location}/{file.path}:{line}", shown=shown)

    def _stage(self, tx: Transaction, picked: _Picked) -> tuple[Stage, Place]:
        tx.set(**stage.SETTINGS, bytea_output="hex", idle_in_transaction_session_timeout="'1min'")
        header, text = files.header(self._shape), lines.joined(row for _, row in picked)
        copy = io.BytesIO(header + zlib.compress(text, 0, wbits=31))
        member = files.Member(len(header), 0, len(text), len(picked))
        staged = Stage(
            tx, 0, Rows(self._shape, copy, [member], range(1, len(picked) + 1)), self._fit
        )
        self._require_no_doubt(
            [
                f"A value of {name} no longer fits its column."
                for name in staged.misfit_columns & self._needed
            ]
        )
        has, afters = self._place.has or frozenset(), staged.afters
        strays = tuple(name for name in staged.columns if name not in {*has, *afters.values()})
        place = self._place._replace(
            name=staged.name, afters=afters if self._shape.changed else None, strays=strays
        )
        tx.run_with_next(f"ANALYZE {staged.name} ({LINE})")
        return staged, place

    def _edits(
        self, tx: Transaction, staged: Stage, picked: _Picked, changed: dict[int, set[str] | None]
    ) -> list[lines.Edit]:
        names = sorted({name for columns in changed.values() for name in columns or ()})
        values = f"ARRAY[{listed(f'{quoted(name)}::text' for name in names)}]::text[]"
        some = staged.some([n for n, columns in changed.items() if columns])
        rows = tx.all(tuple[int, list[str | None]], f"SELECT {LINE}, {values} FROM {some} staged")
        now, places = dict(rows), {name: n for n, name in enumerate(staged.columns)}

        def edited(n: int) -> bytes | None:
            if (columns := changed[n]) is None:
                return None
            new = {places[c]: value for c, value in zip(names, now[n], strict=True) if c in columns}
            return lines.with_values(picked[n - 1][1], new)

        return [(picked[n - 1][0], edited(n)) for n in sorted(changed)]

    def _replace(
        self, old: File, copy: IO[bytes], spans: list[lines.Span], rewrite: "_Rewrite"
    ) -> File:
        location = self.folder.location
        if not self.folder.is_own:
            raise StoreError(NOT_OURS)
        self._require_no_restore(self._db.read(records.is_being_restored, location))
        with TemporaryFile() as text:
            lines.write(copy, spans, rewrite.edits(), text)
            new = rewrites.prepare(self._db, location, old, text, old.rows - len(rewrite.gone))
        try:
            if not new:
                raise Wait("another erasure is rewriting the same archive", 0.5)
            self._search.batcher.run(partial(self._decide, old, new, rewrite))
        finally:
            if new:
                rewrites.finish(self._db, location)
        return new

    def _decide(self, old: File, new: File, rewrite: "_Rewrite", batch: Batch) -> None:
        tx, location, shape = batch.tx, self.folder.location, self._shape
        self._require_no_restore(records.is_being_restored(tx, location))
        if not rewrites.decide(tx, location, old, new):
            raise Wait("another erasure is rewriting the same archive", 0.5)
        ending = f" ({', '.join(shape.changed)})" if shape.changed else ""
        places = [place.oid for place in self._search.tree.places(self._steps[0])]
        labels = {shape.label, *parents.plain_labels(tx, places)}
        rewrites.renumber(tx, location, old.segment, [one + ending for one in labels], rewrite.gone)
        self._purpose.count(tx, self._place, rewrite.taken)
        self._search.save(batch, rewrite.rows)

    def _require_no_restore(self, is_being_restored: bool) -> None:
        if is_being_restored:
            raise StoreError(
                "A restore from it is not over. Let that finish, or cancel it. `pgdrain status` "
                "shows its run."
            )

    def _require_no_doubt(self, doubts: list[str]) -> None:
        if doubts:
            raise Refused(
                f"pgdrain cannot tell whose its rows of {self._shape.label} are. {doubts[0]} "
                "Look at them with `pgdrain restore --into`, and remove the folder if they may go.",
                code=Code.BAD_ARCHIVE,
            )


class _Rewrite:
    """What is to change in a file. The new rows wait on disk."""

    def __init__(self, edits: IO[bytes]) -> None:
        self._edits, self.gone, self.rows, self.is_clean = edits, array("q"), 0, True
        self.taken = Counter[tuple[Step, int]]()  # the rows of each step and request

    @property
    def requests(self) -> list[int]:
        return sorted({request for _, request in self.taken})

    def add(self, edits: list[lines.Edit]) -> None:
        marshal.dump(edits, self._edits)
        self.gone.extend(line for line, row in edits if row is None)
        self.rows += len(edits)

    def edits(self) -> Iterator[lines.Edit]:
        end = self._edits.tell()
        self._edits.seek(0)
        while self._edits.tell() < end:
            yield from marshal.load(self._edits)
