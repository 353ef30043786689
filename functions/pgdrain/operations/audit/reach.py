"""Where data may live on although a policy or subject has done all that it says."""

from contextlib import suppress

from pgdrain.config import Policy
from pgdrain.control import definitions
from pgdrain.control import subjects as applied_subjects
from pgdrain.errors import Refused
from pgdrain.operations import subjects
from pgdrain.rows.schemas import Schemas, search_path
from pgdrain.store import Database, Transaction
from pgdrain.tables import names, trigger_chains
from pgdrain.tables.trigger_sources import Change


def copied_into(db: Database) -> dict[str, list[str]]:
    """For each policy, the tables into which its triggers insert. One schema stands for all."""
    found = {}
    for name, (policy, path) in db.read(definitions.policies).items():
        with suppress(Refused):  # `verify` reports that.
            own_path = search_path(path, Schemas(db, policy).names[0] or None)
            with db.transaction(read_only=True, search_path=own_path) as tx:
                found[name] = _inserted(tx, policy)
    return found


def not_reached(db: Database) -> dict[str, list[str]]:
    """For each subject, the columns that seem to name the person, and that it does not follow."""
    return {
        name: [f"{one.table}.{one.column}" for one in subjects.describe(db, name, *own).not_reached]
        for name, own in db.read(applied_subjects.readable).items()
    }


def _inserted(tx: Transaction, policy: Policy) -> list[str]:
    going = [names.find_table(tx, one) for one in [policy.table, *policy.child_tables]]
    changes = [Change(one.oid, "UPDATE" if policy.scrub else "DELETE") for one in going]
    writes = {write for one in trigger_chains.follow(tx, changes) for write in one.writes}
    tables = (trigger_chains.table_of(tx, one.oid) for one in writes if one.verb == "INSERT")
    return sorted({one.label for one in tables if one} - {one.label for one in going})
