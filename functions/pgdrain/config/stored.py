"""Reads what the control tables keep, and refuses what this code does not wholly understand."""

from typing import Any, TypeVar

import msgspec

from pgdrain.config.models import Limits, Policy, from_json
from pgdrain.errors import Code, Refused

S = TypeVar("S", bound=msgspec.Struct)


class Unreadable(Refused):
    """Something stored is damaged."""

    code = Code.UNREADABLE


def read_stored(kind: type[S], stored: Any, what: str, cure: str = "run `pgdrain apply`") -> S:
    """`what` names it for people, as in "stored policy"."""
    keys = stored.keys() if isinstance(stored, dict) else set()
    if unknown := sorted(keys - set(kind.__struct_encode_fields__)):
        raise Unreadable(
            f"The {what} has {', '.join(unknown)[:200]}, which this pgdrain does not know, so it "
            f"does not act on it. To mend that, {cure}."
        )
    try:
        return from_json(kind, stored)
    except (msgspec.ValidationError, Refused, AttributeError) as error:
        cause = "a duration or size is not text" if isinstance(error, AttributeError) else error
        raise Unreadable(
            f"The {what} cannot be read ({str(cause).rstrip('.'):.300}), so pgdrain does not act "
            f"on it. To mend that, {cure}."
        ) from None


def stored_plan(kind: type[S], plan: Any) -> S:
    return read_stored(kind, plan, "run's plan", "start a new run")


def stored_policy(spec: Any) -> Policy:
    return read_stored(Policy, spec, "stored policy")


def stored_limits(limits: Any) -> Limits:
    return read_stored(Limits, limits, "stored [database] section")
