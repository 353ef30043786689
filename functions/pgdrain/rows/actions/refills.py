"""Deletes the children that a trigger writes for rows as they go, as a history trigger does.

Only a child that is joined by `on` can be written so, because a foreign key would reject it. Nobody
else ever sees these rows, so they are neither counted nor archived.
"""

from pgdrain.control import batches
from pgdrain.rows.family import Family, Link, joins, mentioned
from pgdrain.store import Transaction, quoted

_MOST_ROUNDS = 5  # Deleting those children may set off triggers in turn.


def remember(family: Family, link: Link, gone: str) -> str:
    """An expression that keeps what `on` needs of the parents in `gone`, for this transaction."""
    texts = ", ".join(f"{name}::text AS {name}" for name in _columns(family, link))
    rows = f"(SELECT json_agg(gone) FROM (SELECT {texts} FROM {gone} gone) gone)"
    return f"pg_catalog.set_config('{_setting(family, link)}', coalesce({rows}, '[]')::text, true)"


def delete(tx: Transaction, family: Family) -> None:
    for _ in range(_MOST_ROUNDS):
        if not sum(tx.run(_statement(family, link)) for link in family.refillable):
            return
    batches.refuse(tx, "A trigger writes its children again each time that they are deleted.")


def _statement(family: Family, link: Link) -> str:
    columns = _columns(family, link)
    stored = f"nullif(pg_catalog.current_setting('{_setting(family, link)}', true), '')::json"
    parents = (
        f"(SELECT {', '.join(f'{name}::{kind} AS {name}' for name, kind in columns.items())}"
        f" FROM pg_catalog.json_to_recordset({stored})"
        f" AS gone ({', '.join(f'{name} text' for name in columns)}))"
    )
    rows = joins.refers_to(family, link, parents)
    return f"DELETE FROM {joins.source(family, link.child)} WHERE {rows}"


def _columns(family: Family, link: Link) -> dict[str, str]:
    parent = family.members[link.parent]
    wanted = mentioned(parent.columns, link.on or "") or parent.columns
    return {quoted(name): parent.columns[name] for name in wanted}


def _setting(family: Family, link: Link) -> str:
    return f"pgdrain.gone_{family.refillable.index(link)}"
