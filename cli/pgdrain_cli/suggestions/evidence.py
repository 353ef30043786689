"""What a table's names, keys and sample show: that it is a log, or that its rows stay in use."""

from collections.abc import Iterator
from dataclasses import dataclass

from pgdrain_cli.suggestions import words
from pgdrain_cli.suggestions.sample import Sample
from pgdrain_cli.suggestions.schema import TEXTS, Column, Schema, Table
from pgdrain_cli.suggestions.states import States
from pgdrain_cli.suggestions.times import Meaning, Time
from pgdrain_cli.suggestions.words import Kind

LOGS = (Kind.LOG, Kind.LIKELY_LOG)
_MANY_ROWS = 1000
_WHOLE_PAYLOADS = ("props", "properties")


def is_a_pointer(column: Column) -> bool:
    return words.split(column.name)[1:][-1:] == ["id"]


def is_a_history(table: Table) -> bool:
    return table.kind in LOGS or words.split(table.name)[-1:] == ["versions"]


@dataclass(frozen=True)
class Evidence:
    """Each sign is a clause that starts in lower case."""

    schema: Schema
    table: Table
    sample: Sample
    times: list[Time]  # the best first
    states: States | None

    def meaning(self, *meanings: Meaning) -> list[Time]:
        return [one for one in self.times if one.meaning in meanings]

    @property
    def grows_with_time(self) -> bool:
        return self.sample.table_rows >= _MANY_ROWS and self.times[0].is_spread

    def of_a_log(self) -> Iterator[str]:
        """Besides its name's last word. A name that is less sure needs more of a log's columns."""
        table, typical = self.table, self.table.named("log")
        if self.meaning(Meaning.PARTITION_KEY):
            yield "it is partitioned by time"
        lists = ("machine", "logged") if table.kind is Kind.LOG else ("machine",)
        if any(words.has_word(key, table.name, 0, -1) for key in lists):
            yield "it seems to be about a program's own work"
        if any(words.split(one.column.name)[0] == "read" for one in self.meaning(Meaning.FINISHED)):
            yield "its rows are marked as read"
        has_payload = any(words.bare(one.name) in _WHOLE_PAYLOADS for one in typical)
        is_only_a_text = [words.bare(one.name) for one in typical] in (["message"], ["msg"])
        if has_payload or (len(typical) > (table.kind is not Kind.LOG) and not is_only_a_text):
            yield f"it has a log's columns ({', '.join(one.quoted for one in typical[:3])})"
        if table.kind is Kind.LOG and not table.unique_keys:
            yield "it has no key by which a row could be looked up"
        has_an_owner = self.schema.pointers(table) or any(map(is_a_pointer, table.columns))
        if table.kind is Kind.LOG and len(words.split(table.name)) == 1 and not has_an_owner:
            yield "its rows belong to nothing else"

    def of_things(self) -> Iterator[str]:
        """That each row stands for something that lasts."""
        table = self.table
        for column in table.named("lasting"):
            yield f"it has the column {column.quoted}"
        for column in table.named("naming"):
            values = self.sample.values(column)
            # A log's `name` is often that of an event, and it may note who did what by email.
            is_plain = words.bare(column.name) in ("title", "slug", "sku")
            is_own = is_plain or len(set(values)) > self.sample.rows / 2
            is_own &= column.type in TEXTS and (table.kind is not Kind.LOG or is_plain)
            if is_own or (column.name,) in table.unique_keys:
                yield f"each row has its own {column.quoted}"
        pointers = self.schema.pointers(table)
        for key in filter(None, table.unique_keys):
            ids = [name for name in key if name in pointers or is_a_pointer(table.column(name))]
            if len(ids) == len(key) and (key[1:] or key[0] in pointers):
                yield "its rows extend or link the rows of other tables"

    def of_other_uses(self) -> Iterator[str]:
        """That something may be worked out from old rows, or that they are a proof."""
        for column in self.table.named("summed"):
            yield f"it has the column {column.quoted}"
        if words.has_word("proof", self.table.name) or words.has_word("business", self.table.name):
            yield "by its name, its rows may be needed as a proof or for a sum"

    def of_a_things_past(self) -> Iterator[str]:
        name = self.table.name
        is_about_a_thing = words.has_word("lasting", name, 0, 1) and words.split(name)[1:]
        if is_about_a_thing and not any(
            words.has_word(k, name, 0, 1) for k in ("machine", "logged")
        ):
            yield "it may be the history of something that lasts"

    def of_files(self) -> Iterator[str]:
        for column in self.table.named("file"):
            yield f"a file that {column.quoted} names would stay behind"
        if words.has_word("files", self.table.name):
            yield "by its name, its rows stand for files, which would stay behind"

    def of_a_copy(self) -> Iterator[str]:
        if words.has_word("copies", self.table.schema):
            yield f"its schema, {self.table.quoted_schema}, may hold copies that are meant to last"

    def of_referrers_without_keys(self, only: Kind | None = None) -> Iterator[str]:
        for column in self.table.named("own_rows") if not only else ():
            if column.name not in self.schema.pointers(self.table):
                yield f"its rows seem to refer to each other by {column.quoted}"
        for other, column in self.schema.likely_referrers(self.table):
            if not is_a_history(other) and only in (None, other.kind):
                yield f"{other.label}.{column.quoted} seems to refer to it, without a foreign key"
