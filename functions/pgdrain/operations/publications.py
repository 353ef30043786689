"""Keeps pgdrain's own tables out of a publication that nobody has allowed to take them."""

from collections.abc import Iterator, Sequence

from pgdrain.config.writing import toml
from pgdrain.errors import Code, Notice, Refused
from pgdrain.store import Transaction, schema
from pgdrain.tables import publications


def migrate(tx: Transaction, allowed: Sequence[str] = ()) -> list[int]:
    """Migrates the control schema. A refusal must roll `tx` back, so that nothing is published."""
    migrated = schema.migrate(tx)
    for found in warnings(tx, allowed) if migrated else ():
        said = f"The control schema was not created or changed. {found.text}"
        raise Refused(said, code=found.code, config=found.config)
    return migrated


def warnings(tx: Transaction, allowed: Sequence[str]) -> Iterator[Notice]:
    if not (names := [one for one in publications.of_control_schema(tx) if one not in allowed]):
        return
    line = f"allow_publications = {toml([*allowed, *names])}"
    yield Notice(
        Code.PUBLICATION,
        f"Every table of the schema pgdrain falls under the publication {' and '.join(names)}. A "
        "subscriber that lacks one of them stops, and the rows that wait to be archived are "
        "published. Publish only the application's tables or schemas. Or, if each subscriber "
        "ignores the schema pgdrain or has its tables, put this under [database] and run "
        f"`pgdrain apply`:\n{line}",
        config=line,
    )
