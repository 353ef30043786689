"""The tables of `move_to`, and whether each can take its rows exactly as they are."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pgdrain.errors import Code, MissingPrivilege, Refused
from pgdrain.rows import types
from pgdrain.rows.family import catalog as family_catalog
from pgdrain.rows.family import checks
from pgdrain.rows.shapes import Shape
from pgdrain.store import Transaction, query, quoted
from pgdrain.tables import catalog


class Move(NamedTuple):
    oid: int
    name: str  # as SQL
    columns: tuple[str, ...]  # that it is given. It computes its generated ones anew.
    has_triggers: bool
    tree: tuple[int, ...]  # itself and its partitions


class Storage(NamedTuple):
    tree: list[int]
    is_logged: bool
    has_triggers: bool  # on INSERT, other than foreign keys
    has_rule: bool


def find(tx: Transaction, schema: str, going: dict[int, Shape]) -> dict[int, Move]:
    """By member. Raises `Refused`, with all that is wrong, unless every table can be used."""
    for name, uses in Counter(shape.name for shape in going.values()).items():
        if uses > 1:
            raise _refusal(f"two tables of the family are named {name}. Use `archive` instead.")
    tables = {member: catalog.find_table(tx, schema, one.name) for member, one in going.items()}
    if missing := [going[member] for member, table in tables.items() if not table]:
        raise _no_tables(tx, schema, missing)
    moves, faults, cures, grants = {}, list[str](), list[str](), list[str]()
    for member, table in ((member, table) for member, table in tables.items() if table):
        shape, columns = going[member], {one.name: one for one in catalog.columns(tx, table.oid)}
        faults += _faults(table, stored := storage(tx, table.oid), shape, columns)
        if lacks := [one for one in catalog.columns(tx, shape.oid) if one.name not in columns]:
            added = ", ".join(f"ADD {quoted(one.name)} {one.declared}" for one in lacks)
            cures.append(f"ALTER TABLE {table.label} {added};")
        if table.row_security:
            raise checks.row_security("move_to", table.label, table.role)
        own = [columns[one.name] for one in shape.columns if one.name in columns]
        own = [one for one in own if not one.generated]
        lacking = ["INSERT"] * (not all(one.may_insert for one in own))
        lacking += ["SELECT"] * (stored.has_triggers and "SELECT" not in table.privileges)
        grants += table.grants(", ".join(lacking))
        names = tuple(one.name for one in own)
        moves[member] = Move(
            table.oid, quoted(schema, table.name), names, stored.has_triggers, (*stored.tree,)
        )
    drained = {shape.oid for shape in going.values()}
    for one in family_catalog.members(tx, [move.oid for move in moves.values()]):
        if drained & {one.oid, one.whole, *one.tree, *one.inherits_from}:
            faults.append(f"{one.label} is part of what the policy drains. Name another schema.")
    if faults:
        said = " ".join([*faults, *["To add the columns, run:"] * bool(cures)])
        raise _refusal(said, " ".join(cures) or None)
    if grants:
        said = f"move_to: the role may not insert into the tables of {schema}. As their owner, run:"
        raise MissingPrivilege(said, sql=" ".join(dict.fromkeys(grants)))
    return moves


def _faults(
    table: catalog.FoundTable,
    stored: Storage,
    shape: Shape,
    columns: dict[str, catalog.FoundColumn],
) -> Iterator[str]:
    if table.kind not in "rp" or not stored.is_logged:
        yield f"{table.label} could lose the rows. Make it an ordinary, logged table."
    if stored.has_rule:
        yield f"{table.label} has a rule, which could drop the rows. Replace it with a trigger."
    for old in shape.columns:
        if not (new := columns.get(old.name)):
            yield from [f"{table.label} lacks the column {old.name}."] * (not old.generated)
        elif new.generated and not old.generated:
            yield f"{old.name} of {table.label} is generated. Make it an ordinary column."
        elif not types.holds_every_value(old, new):
            yield (
                f"{old.name} of {table.label} has the type {new.declared}, which could alter a "
                f"value. Give it the type that it has in {shape.label}."
            )
    for name in columns.keys() - {one.name for one in shape.columns}:
        if columns[name].is_required:
            yield f"{name} of {table.label} is NOT NULL, and gets no value. Give it a default."


def _no_tables(tx: Transaction, schema: str, missing: list[Shape]) -> Refused:
    if "." in schema:
        return _refusal(
            f"{schema} is no schema. Name only the schema, because each table keeps its name."
        )
    statements = [f"CREATE SCHEMA IF NOT EXISTS {quoted(schema)};"]
    role = catalog.current_role(tx)
    statements.append(f"GRANT USAGE ON SCHEMA {quoted(schema)} TO {role};")
    for shape in missing:
        table = quoted(schema, shape.name)
        statements.append(f"CREATE TABLE {table} (LIKE {quoted(*shape.names)});")
        statements.append(f"GRANT INSERT ON {table} TO {role};")
    names = ", ".join(shape.name for shape in missing)
    said = f"the schema {schema} needs a table for the rows of {names}. To make them, run:"
    return _refusal(said, " ".join(statements))


def _refusal(text: str, sql: str | None = None) -> Refused:
    return Refused(f"move_to: {text}", code=Code.BAD_MOVE_TO, sql=sql)


@query
def storage(tx: Transaction, oid: int) -> Storage:
    """Of a table and all of its partitions."""
