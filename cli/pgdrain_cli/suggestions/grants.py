"""The minimum privileges that a role needs to run the suggested policies."""

from collections.abc import Iterable, Iterator

from pgdrain.errors import BadArgument
from pgdrain_cli.suggestions.quoting import identifier
from pgdrain_cli.suggestions.schema import Role
from pgdrain_cli.suggestions.trial import Suggestion


def check_role(name: str) -> None:
    # Even in quotes, a grant to "public" is a grant to everyone.
    if name.lower() in ("public", "none") or name.startswith("pg_"):
        raise BadArgument(f"--role: Postgres reserves the name {name}. Choose another.")
    if not 0 < len(name.encode(errors="replace")) <= 63:
        raise BadArgument("--role: a role's name has 1 to 63 bytes. Choose another.")


def statements(found: Role, suggestions: Iterable[Suggestion]) -> list[str]:
    role = identifier(found.role)
    needed = [need for one in suggestions if one.needs_grant for need in _needs(one)]
    schemas = sorted({identifier(schema) for _, schema, _ in needed})
    grants = (
        f"GRANT {what} ON {identifier(s)}.{identifier(t)} TO {role};" for what, s, t in needed
    )
    return [
        *([] if found.role_exists else [f"CREATE ROLE {role} LOGIN;"]),
        f"GRANT CONNECT, CREATE ON DATABASE {identifier(found.database)} TO {role};",
        f"GRANT pg_monitor TO {role};",
        *(f"GRANT USAGE ON SCHEMA {schema} TO {role};" for schema in schemas),
        *dict.fromkeys(grants),
    ]


def _needs(one: Suggestion) -> Iterator[tuple[str, str, str]]:
    """The privileges on each table, with its schema's name and its own as SQL quotes them."""
    going = [one.table, *one.relatives.children]
    for table in going:
        yield "SELECT, DELETE", table.quoted_schema, table.quoted_name
    for table, column in one.relatives.unlink:
        what = f"SELECT, UPDATE ({identifier(column.quoted)})"
        yield what, table.quoted_schema, table.quoted_name
    for table in one.proposal.reads:
        if table not in going:
            yield "SELECT", table.quoted_schema, table.quoted_name


def notes(found: Role) -> list[str]:
    said = [
        "CREATE is for the first `apply`, which makes the schema pgdrain. pg_monitor shows "
        "replica lag. `restore` also needs INSERT, and a job needs whatever its own SQL needs."
    ]
    if not found.role_exists:
        said.append(f"Give the role a password, as with psql's \\password {found.role}")
    if found.schema_owner not in (None, found.role):
        said.append(
            f"The schema pgdrain exists and belongs to {found.schema_owner}, so only that role "
            "and its members can use it."
        )
    return said
