"""The minimum privileges that a role needs to run what is suggested, with its triggers."""

from collections import defaultdict
from collections.abc import Iterator

from pgdrain.errors import BadArgument
from pgdrain.tables import trigger_needs
from pgdrain.tables.trigger_needs import Need
from pgdrain.tables.trigger_sources import Change
from pgdrain_cli.suggestions.quoting import in_sql
from pgdrain_cli.suggestions.schema import Role, Table
from pgdrain_cli.suggestions.tables import Findings


def check_role(name: str) -> None:
    # Even in quotes, a grant to "public" is a grant to everyone.
    if name.lower() in ("public", "none") or name.startswith("pg_"):
        raise BadArgument(f"--role: Postgres reserves the name {name}. Choose another.")
    if not 0 < len(name.encode(errors="replace")) <= 63:
        raise BadArgument("--role: a role's name has 1 to 63 bytes. Choose another.")


def for_policies(found: Role, findings: Findings) -> Iterator[str]:
    role = in_sql(found.role)
    yield from [] if found.role_exists else [f"CREATE ROLE {role} LOGIN;"]
    yield f"GRANT CONNECT, CREATE ON DATABASE {in_sql(found.database)} TO {role};"
    yield f"GRANT pg_monitor TO {role};"
    needs, tables = list[Need](), findings.schema.tables
    changes = _all_changes(findings)
    if any(tables[one.oid].has_row_security for one in changes if one.oid in tables):
        yield f"ALTER ROLE {role} BYPASSRLS;"
    for one in (one for one in findings.suggestions if one.needs_grant):
        needs += [*_of_changes(findings, one.changes), *one.needs]
        needs += [need for table in one.proposal.reads for need in _needs(table)]
    yield from _statements(needs, role)


def for_the_subject(found: Role, findings: Findings) -> Iterator[str]:
    if people := findings.people:
        needs = [*_of_changes(findings, people.changes), *people.needs]
        yield from _statements(needs, in_sql(found.role))


def for_holds(found: Role, findings: Findings, granted: list[str]) -> list[str]:
    """A hold flows down, so a run reads the keys of each table above one that it changes."""
    schema = findings.schema
    oids = list(dict.fromkeys(one.oid for one in _all_changes(findings)))
    changed = len(oids)
    for oid in oids:  # The list grows meanwhile.
        oids += {key.parent: None for key in schema.keys_from[oid] if key.parent not in oids}
    needs = [need for oid in oids[changed:] for need in _needs(schema.tables[oid])]
    return [one for one in _statements(needs, in_sql(found.role)) if one not in granted]


def _all_changes(findings: Findings) -> list[Change]:
    changes = [change for one in findings.suggestions for change in one.changes]
    return changes + (findings.people.changes if findings.people else [])


def _statements(needs: list[Need], role: str) -> Iterator[str]:
    """One for each schema, table and sequence."""
    privileges = defaultdict[tuple[str, str], dict[str, None]](dict)
    for need in sorted(needs, key=lambda need: need.kind != "SCHEMA"):
        privileges[need.kind, need.name][need.privilege] = None
    for (kind, name), each in privileges.items():
        yield trigger_needs.grant(Need(in_sql(", ".join(each)), kind, in_sql(name), False), role)


def _of_changes(findings: Findings, changes: list[Change]) -> Iterator[Need]:
    for change in changes:
        if table := findings.schema.tables.get(change.oid):
            yield from _needs(table, change)


def _needs(table: Table, change: Change | None = None) -> Iterator[Need]:
    yield Need("USAGE", "SCHEMA", table.quoted_schema, False)
    yield Need("SELECT", "TABLE", table.label, False)
    if change:
        columns = ", ".join(table.column(name).quoted for name in change.columns)
        yield Need(change.verb + f" ({columns})" * bool(columns), "TABLE", table.label, False)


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
