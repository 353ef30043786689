"""Reads a request's key, and tells its person from one who has got the same key since."""

import csv
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from pgdrain.config import Subject
from pgdrain.store import Transaction, listed, literal, quoted
from pgdrain.tasks.erase.requests.records import Working
from pgdrain.tasks.erase.tree import Fate, Step
from pgdrain.tasks.erase.tree.loading import created_column

_LONGEST_KEY = 400
# How far a time of each type may lie from the true one, for want of its zone or its hour.
_SLACK = {"timestamp without time zone": timedelta(hours=14), "date": timedelta(hours=38)}
_TEXTS = ("text", "character varying", "citext")


class Key(NamedTuple):
    text: str  # as Postgres writes it, unless it has a fault
    fault: str | None = None


class Sighting(NamedTuple):
    """Of the row that has a key now."""

    key: str
    created_at: datetime | None
    traits: dict[str, str]
    age: int  # of its version, in transactions


class People:
    def __init__(self, tx: Transaction, subject: Subject, own: Step) -> None:
        self._own, self._key = own, [own.columns[name] for name in own.key]
        self.keys_are_unique_for_ever = any(one.bare == "uuid" for one in self._key)
        self.row_goes = own.fate is Fate.DELETED
        self.created = created_column(tx, subject, own)
        kind = own.columns[self.created].bare if self.created else ""
        self._slack, self._is_by_day = _SLACK.get(kind, timedelta()), kind == "date"

    def read(self, tx: Transaction, written: Sequence[str]) -> list[Key]:
        """A key of several columns has their values between commas, as a line of CSV does."""
        parts = [self._split(text) for text in written]
        faults = [
            f"pgdrain.misfit(v[{n}], {literal(one.bare)}, {literal(one.bare)})"
            for n, one in enumerate(self._key, 1)
        ]
        values = listed(f"v[{n}]::{one.bare}::text" for n, one in enumerate(self._key, 1))
        query = (
            f"SELECT CASE WHEN coalesce({listed(faults)}) IS NULL THEN ARRAY[{values}] END"
            f" FROM {self._each([one for one in parts if one])} ORDER BY n"
        )
        found = iter(tx.all(list[str], query))
        form = listed(f"{one.name} ({one.bare})" for one in self._key)
        fault = f"That is no key of {self._own.table.label}, whose key is {form}."
        return [
            Key(_joined(read)) if one and (read := next(found)) else Key(text, fault)
            for text, one in zip(written, parts, strict=True)
        ]

    def values(self, key: str) -> dict[str, str]:
        return dict(zip(self._own.key, self._split(key), strict=False))

    def sightings(self, tx: Transaction, keys: Sequence[str]) -> dict[str, Sighting]:
        """Only for keys that `read` has given."""
        own, table = self._own, self._own.table
        same = (
            f"own.{quoted(c.name)} = asked.v[{n}]::{c.bare}" for n, c in enumerate(self._key, 1)
        )
        texts = [c.name for c in own.columns.values() if c.bare in _TEXTS and c not in self._key]
        hashes = listed(
            f'{literal(name)}, hashtext((asked.v::text || own.{quoted(name)}) COLLATE "C")::text'
            for name in texts[:50] * (not self.keys_are_unique_for_ever)
        )
        created = f"own.{quoted(self.created)}" if self.created else "NULL"
        query = (
            f"SELECT asked.n, {created}::timestamptz AS at, pg_catalog.age(own.xmin),"
            f" jsonb_strip_nulls(jsonb_build_object({hashes}))"
            f" FROM {self._each([self._split(key) for key in keys])}"
            f" JOIN {quoted(table.schema, table.name)} own ON {' AND '.join(same)}"
        )
        found = tx.all(tuple[int, datetime | None, int, dict[str, str]], query)
        return {keys[n - 1]: Sighting(keys[n - 1], at, traits, age) for n, at, age, traits in found}

    def is_same(
        self, created_at: datetime | None, asked_at: datetime, seen: Sighting
    ) -> bool | None:
        """Whether this is the row that a request meant. None if the row does not show that.

        `created_at` is that of the row which had the key then, if that is known.
        """
        if self.keys_are_unique_for_ever or not seen.created_at:
            return self.keys_are_unique_for_ever or None
        if created_at and created_at != seen.created_at:
            return False
        if seen.created_at + self._slack <= asked_at or (created_at and not self._is_by_day):
            return True
        return False if seen.created_at - self._slack > asked_at else None

    def has_come_since(self, request: Working, seen: Sighting) -> bool:
        """For the first look at a request, which may be a tick later than the request itself."""
        is_untouched = seen.age >= request.age
        is_new = bool(seen.created_at) and not self.is_same(None, request.requested_at, seen)
        return is_new and not is_untouched

    def may_be_another(self, request: Working, seen: Sighting) -> bool:
        if request.begun_at and not self.row_goes:  # The erasure itself may have changed it.
            return False
        if not request.was_there and not self.keys_are_unique_for_ever:
            return True
        if (is_same := self.is_same(request.row_created, request.requested_at, seen)) is not None:
            return not is_same
        if request.gone_at:
            return True
        before = {} if request.begun_at else request.traits or {}
        changes = [before[name] != seen.traits[name] for name in before.keys() & seen.traits.keys()]
        return any(changes) and 2 * sum(changes) >= len(changes)

    def _split(self, text: str) -> list[str]:
        """Empty if it cannot be a key."""
        if not text.strip() or "\0" in text or len(text) > _LONGEST_KEY:
            return []
        if len(self._key) == 1:
            return [text if self._key[0].collation else text.strip()]
        with suppress(csv.Error):
            parts, *more = csv.reader(io.StringIO(text), skipinitialspace=True)
            return parts if len(parts) == len(self._key) and not more else []
        return []

    def _each(self, keys: Sequence[Sequence[str]]) -> str:
        """A FROM item with the values `v` of each key, and its number `n`."""
        given = f"jsonb_array_elements({literal(json.dumps(keys))}) WITH ORDINALITY given (j, n)"
        values = "ARRAY(SELECT jsonb_array_elements_text(j)) AS v"
        return f"(SELECT n, {values} FROM {given} OFFSET 0) asked"


def _joined(values: list[str]) -> str:
    if len(values) == 1:
        return values[0]
    csv.writer(line := io.StringIO(), lineterminator="").writerow(values)
    return line.getvalue()
