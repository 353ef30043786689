"""Finds the policies that are further behind than their `max_behind`."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from pgdrain.config import Duration, Policy
from pgdrain.cron import Cron
from pgdrain.errors import Refused
from pgdrain.store import Transaction, query


class Lag(NamedTuple):
    name: str
    seconds: float
    # As they are stored, which may be damaged.
    max_behind: str | None
    schedule: str | None
    timezone: str
    deadline: str


@query
def retention_lags(tx: Transaction) -> list[Lag]: ...
@query
def since_up_to_date(tx: Transaction, names: list[str]) -> list[tuple[str, float]]: ...


def limits(lags: list[Lag]) -> dict[str, float]:
    """The `max_behind` of each policy that has one, in seconds.

    It reads only four keys, so a policy that this version cannot run is still watched.
    """
    found = {
        lag.name: _limit(lag.max_behind, lag.schedule, lag.timezone, lag.deadline) for lag in lags
    }
    return {name: seconds for name, seconds in found.items() if seconds is not None}


def limit_of(policy: Policy) -> float | None:
    written = None if policy.max_behind is None else str(policy.max_behind)
    return _limit(written, policy.schedule, policy.timezone, str(policy.deadline))


def beyond(tx: Transaction, lags: list[Lag], allowed: dict[str, float]) -> dict[str, float]:
    """Each policy that is beyond its limit, with the seconds that it is behind.

    The retention lag alone would page too early. It leaps when `keep` is shortened, and by up to
    three days at the end of a month if `keep` is in months. So a policy is behind by no more than
    the time since it was last up to date.
    """
    late = {
        lag.name: lag.seconds
        for lag in lags
        if lag.name in allowed and lag.seconds > allowed[lag.name]
    }
    for name, seconds in since_up_to_date(tx, list(late)) if late else []:
        late[name] = min(late[name], seconds)
    return {name: seconds for name, seconds in late.items() if seconds > allowed[name]}


@lru_cache(maxsize=16384)
def _limit(max_behind: str | None, schedule: str | None, zone: str, deadline: str) -> float | None:
    with suppress(Refused):  # `status` lists the policy as unreadable.
        if max_behind is not None:
            return Duration(max_behind).seconds
        if schedule is not None:
            gap = Cron(schedule, zone).longest_gap()
            return 2 * gap.total_seconds() + Duration(deadline).seconds
    return None
