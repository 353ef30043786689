"""What `apply` would change."""

from collections.abc import Iterator

import msgspec

from pgdrain.config.writing import toml
from pgdrain.operations.changes import Changes
from pgdrain_cli.render.text import field, some


def undeployed(changes: Changes | None) -> Iterator[str]:
    if changes and (changes.changed or changes.removed):
        yield "Warning: the file differs from what is deployed. The stack runs the latter."
        yield from listed(msgspec.structs.replace(changes, cancels=[]))


def listed(changes: Changes) -> Iterator[str]:
    for word, names in (("added", changes.added), ("removed", changes.removed)):
        yield from field(word, ", ".join(names))
    sections = changes.changed | ({"[database]": changes.database} if changes.database else {})
    for name, keys in sections.items():
        said = [f"{key} from {_shown(v.applied)} to {_shown(v.file)}" for key, v in keys.items()]
        yield from field("changed", f"{name}: {'; '.join(said)}" if said else name)
    runs = [f"run {run.run_id} of {run.name} ({run.state})" for run in changes.cancels]
    if runs:
        yield from field("cancels", f"Applying it would cancel {', '.join(some(runs))}.")


def _shown(value: object) -> str:
    return "unset" if value in (None, []) else toml(value)
