"""Reads what the control tables keep, and refuses what this code does not wholly understand."""

import json
import re
from typing import Any, TypeVar

import msgspec

from pgdrain.config.models import (
    KEYS_ADDED_IN,
    JobSpec,
    Limits,
    Policy,
    Restore,
    from_json,
    to_json,
)
from pgdrain.cron.syntax import names_the_last_day
from pgdrain.errors import Refused
from pgdrain.notices import Code

# Every transaction declares this. Raise it with each key or feature that older code must not meet.
CODE_VERSION = 6
_KNOWS_LAST_DAY = 3  # the first CODE_VERSION that reads L in a cron expression
_KNOWS_NEWER_VALUES = 6  # and the first that reads _NEWER_VALUES, or gives `where` its settings
# The first release's `apply` parses every stored policy, and a rollback must get through it. So a
# value that it would reject is stored under this key, and one that it accepts stands in its place.
_NEWER_VALUES = "newer_values"
_STAND_INS = {("column", None): "(expression)", ("column_unit", "ns"): None}
_READS_A_SETTING = re.compile(r"pgdrain\.(cutoff|slot)", re.IGNORECASE)
NEEDS_UPGRADE = "A newer pgdrain applied it, and this one leaves it alone. Upgrade pgdrain."
S = TypeVar("S", bound=msgspec.Struct)


class Unreadable(Refused):
    """Something stored is damaged, or was written by a newer pgdrain."""

    code = Code.UNREADABLE


def to_stored(spec: Policy | JobSpec) -> dict[str, Any]:
    stored = to_json(spec)
    for (key, value), stand_in in _STAND_INS.items():
        if isinstance(spec, Policy) and stored[key] == value:
            stored[key], stored.setdefault(_NEWER_VALUES, {})[key] = stand_in, value
    return stored


def needs_version(spec: Policy | JobSpec) -> int:
    """The oldest code that understands all that this policy or job stores."""
    stored = to_stored(spec)
    least = _KNOWS_LAST_DAY if names_the_last_day(stored.get("schedule") or "") else 1
    users_sql = json.dumps([stored.get("where"), stored.get("children")])
    if _NEWER_VALUES in stored or _READS_A_SETTING.search(users_sql):
        least = _KNOWS_NEWER_VALUES
    return max(least, *(KEYS_ADDED_IN.get(key, 1) for key in stored))


def read_stored(kind: type[S], stored: Any, what: str, cure: str = "run `pgdrain apply`") -> S:
    """`what` names it for people, as in "stored policy"."""
    keys = stored.keys() if isinstance(stored, dict) else set()
    if unknown := sorted(keys - set(kind.__struct_fields__)):
        raise Unreadable(
            f"The {what} has {', '.join(unknown)[:200]}, which this pgdrain does not know, so it "
            f"does not act on it. Upgrade pgdrain, or {cure} with this version."
        )
    try:
        return from_json(kind, stored)
    except (msgspec.ValidationError, Refused, AttributeError) as error:
        cause = "a duration or size is not text" if isinstance(error, AttributeError) else error
        raise Unreadable(
            f"The {what} cannot be read ({str(cause).rstrip('.'):.300}), so pgdrain does not act "
            f"on it. If a newer pgdrain stored it, upgrade. If not, {cure}."
        ) from None


def stored_plan(kind: type[S], plan: Any) -> S:
    return read_stored(kind, plan, "run's plan", "start a new run")


def stored_spec(kind: str, spec: Any) -> Policy | JobSpec:
    return stored_policy(spec) if kind == "policy" else read_stored(JobSpec, spec, "stored job")


def stored_policy(spec: Any) -> Policy:
    if isinstance(spec, dict) and isinstance(newer := spec.get(_NEWER_VALUES), dict):
        spec = {key: value for key, value in spec.items() if key != _NEWER_VALUES} | newer
    return read_stored(Policy, spec, "stored policy")


def stored_restore(spec: Any) -> Restore:
    return read_stored(Restore, spec, "stored restore", "start a new restore")


def stored_limits(limits: Any) -> Limits:
    return read_stored(Limits, limits, "stored [database] section")
