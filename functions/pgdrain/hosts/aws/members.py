"""The databases of a stack that serves a fleet. Their logins would not fit in its environment."""

import os
from functools import cache
from pathlib import Path

import msgspec

from pgdrain.errors import NotFound, nearest

VARIABLE = "PGDRAIN_FLEET"  # the path of the file, which lies in the asset


class Members(msgspec.Struct, frozen=True):
    logins: dict[str, dict[str, str]] = {}  # for each, the variables that `credentials.py` reads
    only_in: dict[str, tuple[str, ...]] = {}

    def resolve(self, name: str | None) -> str | None:
        """Without a name, that is the only database. A stack that is no fleet gives None."""
        if name in self.logins or (name is None and len(self.logins) < 2):
            return name or next(iter(self.logins), None)
        if name is None:
            raise NotFound("This stack serves a fleet, so a request must name its database.")
        hint = nearest(name, self.logins) or " Add it to the config, and run `cdk deploy`."
        raise NotFound(f"This stack has no database {name[:80]}.{hint}")


def read() -> Members:
    return _read(os.environ.get(VARIABLE))


@cache
def _read(path: str | None) -> Members:
    return msgspec.json.decode(Path(path).read_bytes(), type=Members) if path else Members()
