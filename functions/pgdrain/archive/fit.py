"""Which of a table's columns each archived one has become, and where that is in doubt."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from pgdrain.errors import first_few
from pgdrain.rows import types
from pgdrain.rows.shapes import Column, Shape
from pgdrain.tables.catalog import FoundColumn

_ACCEPT = "--accept-changes"
_NO_USING = f"{_ACCEPT} reads old values as the new type, and repeats no migration's USING."


class Choices(msgspec.Struct, frozen=True):
    """What a person has decided, in the words of the flags."""

    maps: tuple[str, ...] = ()  # TABLE.OLD=NEW
    skips: tuple[str, ...] = ()  # TABLE.COLUMN
    labels: tuple[str, ...] = ()  # TABLE.COLUMN.OLD=NEW
    accepts_changes: bool = False


class Mismatch(NamedTuple):
    column: str
    text: str
    flag: str | None = None  # that settles it in the likeliest way
    is_certain: bool = False  # The catalog shows that the flag is right.


@dataclass
class Fit:
    columns: dict[str, FoundColumn] = field(default_factory=dict)  # by archived name
    labels: dict[str, dict[str, str]] = field(default_factory=dict)  # the same, old to new
    mismatches: list[Mismatch] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # of the choices
    retyped: list[str] = field(default_factory=list)
    skipped: set[str] = field(default_factory=set)

    def doubts(self, shape: Shape, needed: set[str]) -> list[str]:
        """Why the archive may not have the right values for these columns of today's table."""
        has = {one.name: old for old, one in self.columns.items()}
        archived = {has.get(name) for name in needed}
        found = [m.text for m in self.mismatches if m.column in archived and not m.is_certain]
        if any(one.name not in self.columns for one in shape.columns):
            found += [f"{name} may have taken another's place." for name in needed - has.keys()]
        return found


def by_name(shape: Shape, live: list[FoundColumn]) -> Fit:
    """For a table that was made for these rows."""
    named = {one.name: one for one in live}
    return Fit({one.name: named[one.name] for one in shape.fields if one.name in named})


def of(shape: Shape, oid: int, live: list[FoundColumn], choices: Choices) -> Fit:
    """Where there is a mismatch, the fit is the one that its flag would give."""
    return _Fitter(shape, oid, live, choices).fit()


class _Fitter:
    def __init__(self, shape: Shape, oid: int, live: list[FoundColumn], choices: Choices) -> None:
        self._shape, self._choices, self._fit = shape, choices, Fit()
        self._named = {one.name: one for one in live}
        numbers = {one.number for one in shape.columns}
        # Another database may have a table with the same oid, but it would lack the same gaps.
        has_gaps = all(c.number in numbers or c.number > max(numbers) for c in live)
        self._is_same_table = oid == shape.oid and (has_gaps or bool(shape.changed))
        numbered = {one.number: one for one in live}
        self._became = {c.name: numbered[c.number] for c in shape.columns if c.number in numbered}
        if not self._is_same_table:
            self._became = {} if shape.changed else _by_place(shape, live)

    def fit(self) -> Fit:
        taken: dict[str, str] = {}
        for old in self._shape.columns:
            if not (new := self._column(old)):
                continue
            if (other := taken.setdefault(new.name, old.name)) != old.name:
                said = f"would go into {new.name}, and so would {other}"
                self._doubt(old, said, self._skip(old))
            elif new.generated and not old.generated:
                self._doubt(old, "is now generated", self._skip(old))
            else:
                self._fit.columns[old.name] = new
                self._compare_types(old, new)
        for new in () if self._shape.changed else self._named.values():
            # With --skip, a person says that a trigger fills it.
            if not (self._is_skipped(new) or new.name in taken) and new.is_required:
                said = "is NOT NULL without a default, and gets no value. Give it a default"
                self._doubt(new, said)
        return self._fit

    def _column(self, old: Column) -> FoundColumn | None:
        if self._is_skipped(old):
            self._fit.skipped.add(old.name)
            return None
        same, became = self._named.get(old.name), self._became.get(old.name)
        for name in self._given(self._choices.maps, f"{old.name}="):
            if name in self._named:
                return self._named[name]
            # This tenant may have yet to get the migration. If none has, the flag is refused.
            self._fit.used -= {
                f"{t}.{old.name}={name}" for t in (self._shape.label, self._shape.name)
            }
        if old.generated and not (same and not same.generated):
            return became or same
        if became and became is not same:
            how = "has been" if self._is_same_table else "may have been"
            taken = ", and another column has taken its name" if same else ""
            self._doubt(old, f"{how} renamed to {became.name}{taken}", self._map(old, became))
            self._fit.mismatches[-1] = self._fit.mismatches[-1]._replace(
                is_certain=self._is_same_table
            )
            return became
        if not same:
            self._doubt(old, "is gone", self._skip(old))
        elif self._is_same_table and not became and not self._choices.accepts_changes:
            said = "has been replaced by another of that name, which may not mean the same"
            self._doubt(old, said, self._map(old, same))
        return same

    def _compare_types(self, old: Column, new: FoundColumn) -> None:
        pairs = (
            self._given(self._choices.labels, f"{old.name}.") if old.labels or new.labels else ()
        )
        if renamed := dict(pair.partition("=")[::2] for pair in pairs):
            self._fit.labels[old.name] = renamed
        for was, now in renamed.items():
            if (old.labels and was not in old.labels) or (new.labels and now not in new.labels):
                self._doubt(old, f"cannot have had {was} and now have {now}. Correct --label")
        if (old.type, old.modifier) != (new.type, new.modifier):
            self._fit.retyped.append(f"{self._shape.label}.{old.name}")
        if not (
            new.generated or types.holds_every_value(old, new) or self._choices.accepts_changes
        ):
            was = f"had another form of {old.type}" if old.type == new.type else f"was {old.type}"
            self._doubt(old, f"{was}, and as {new.declared} its values may differ", _ACCEPT)
        if old.labels and new.labels:
            self._compare_labels(old, new, renamed)

    def _compare_labels(self, old: Column, new: FoundColumn, renamed: dict[str, str]) -> None:
        """Postgres adds a label anywhere, but never moves one or takes one away."""
        now = list(new.labels)
        earlier = [label for label, oid in new.labels.items() if oid <= self._shape.newest_label]
        now = earlier if self._is_same_table and len(earlier) == len(old.labels) else now
        kept = [label for label in now if label in old.labels]
        if kept == list(old.labels):
            return
        is_known = now is earlier or (len(now) == len(old.labels) and old.type == new.type)
        guesses = dict(zip(old.labels, now, strict=False)) if is_known else {}
        for label in (label for label in old.labels if label not in renamed):
            if (guess := guesses.get(label, label)) != label and (
                now is earlier or not self._choices.accepts_changes
            ):
                flag = self._flag("--label", old, f".{label}={guess}")
                self._doubt(old, f"had the label {label}, in whose place {guess} now stands", flag)
            elif label not in now and not self._choices.accepts_changes:
                said = f"has lost the label {label}. Unless --label gives it another, "
                self._doubt(old, f"{said}the rows that have it are blocked", _ACCEPT)

    def _is_skipped(self, column: Column | FoundColumn) -> bool:
        return "" in self._given(self._choices.skips, column.name, exact=True)

    def _given(self, flags: tuple[str, ...], start: str, exact: bool = False) -> Iterator[str]:
        """What follows `TABLE.` and `start` in each flag that has them."""
        for flag in flags:
            for table in (self._shape.label, self._shape.name):
                whole = f"{table}.{start}"
                if flag == whole or (flag.startswith(whole) and not exact):
                    self._fit.used.add(flag)
                    yield flag.removeprefix(whole)

    def _doubt(self, column: Column | FoundColumn, said: str, flag: str | None = None) -> None:
        text = f"The column {column.name} of {self._shape.label} {said}."
        self._fit.mismatches.append(Mismatch(column.name, text, flag))

    def _map(self, old: Column, new: FoundColumn) -> str:
        return self._flag("--map", old, f"={new.name}")

    def _skip(self, old: Column) -> str:
        return self._flag("--skip", old)

    def _flag(self, flag: str, old: Column, more: str = "") -> str:
        return f"{flag} {shlex.quote(f'{self._shape.name}.{old.name}{more}')}"


def _by_place(shape: Shape, live: list[FoundColumn]) -> dict[str, FoundColumn]:
    """Without the columns' numbers, only their order can show a rename. New ones come last."""
    places = list(zip(shape.columns, live, strict=False))
    if len(live) < len(shape.columns) or any(old.type != new.type for old, new in places):
        return {}
    names, archived = [one.name for one in live], [one.name for one in shape.columns]
    kept = [name for name in archived if name in names]
    is_in_order = names[: len(kept)] == kept
    return {
        old.name: new
        for old, new in places
        if not (is_in_order and (old.name in names or new.name in archived))
    }


def in_words(mismatches: list[Mismatch], most: int = 30) -> str:
    """All of them, and the flags that settle them. Many tenants may have the same one."""
    distinct = list({(one.column, one.flag or one.text): one for one in mismatches}.values())
    lines = [one.text for one in distinct[:most]]
    if rest := [one.column for one in distinct[most:]]:
        lines.append(f"So it is with {first_few(rest, 200)}.")
    if flags := dict.fromkeys(one.flag for one in distinct if one.flag):
        other = " A column that has another name takes --map TABLE.OLD=NEW in place of --skip."
        lines += [f"If that is right, add: {' '.join(flags)}"]
        lines += [_NO_USING] * (_ACCEPT in flags)
        lines += [other.strip()] * any(flag.startswith("--skip") for flag in flags)
    return "\n  ".join(lines)
