"""Which of a fleet's databases a command works on, and their addresses."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from pgdrain import config
from pgdrain.config import Config
from pgdrain.errors import BadArgument, BadConnection, NotFound, Refused, first_few, nearest

_NAMING = ("name", "policy", "subject", "run")  # the arguments that can name part of the config


class Reach(Enum):
    """Where a command works in a fleet."""

    ALL = auto()  # unless some are named
    CHOSEN = auto()  # It changes rows or holds, so it must be told.
    ONE = auto()  # Its arguments mean something else in each.
    NONE = auto()


class Fleet(NamedTuple):
    names: Sequence[str]
    only_in: Mapping[str, Sequence[str]]


def read_if_possible(path: Path) -> Config | None:
    """Many commands need no config for one database, so only a fleet's broken one stops them."""
    try:
        return config.load(path)
    except Refused:
        with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
            if re.search(r"(?im)^[\s\[]*databases\b", file.read(config.reader.MAX_BYTES)):
                raise
        return None


def choose(
    fleet: Fleet, reach: Reach, named: Sequence[str], wants_all: bool, arguments: Mapping[str, Any]
) -> list[str]:
    if named and wants_all:
        raise BadArgument("Give either --database or --all-databases.")
    for name in (name for name in named if name not in fleet.names):
        hint = nearest(name, fleet.names) or f" It has {first_few(fleet.names, 10)}."
        raise NotFound(f"--database: the fleet has no database {name}.{hint}")
    names = [name for name in fleet.names if name in named or not named]
    for thing in (arguments.get(key) or "" for key in _NAMING):
        having = fleet.only_in.get(thing.removeprefix("erase:"), fleet.names)
        if lacking := [name for name in named if name not in having]:
            raise NotFound(f"{thing} is not for {lacking[0]}, but only for {first_few(having)}.")
        names = [name for name in names if name in having]
    choices = f"The fleet has {first_few(fleet.names, 10)}."
    if len(set(named)) != 1 and (reach is Reach.ONE or (arguments.get("run") or "").isdigit()):
        raise BadArgument(
            "A key or a run's id means something else in each database, so name exactly one with "
            f"--database NAME. {choices}"
        )
    if reach is Reach.CHOSEN and not (named or wants_all):
        raise BadArgument(f"Say where, with --database NAME or --all-databases. {choices}")
    return names


def addresses(read: Config, names: Sequence[str], dsn: str | None) -> dict[str, str]:
    """`dsn` is that of --dsn. It stands in for one database's variable."""
    if dsn and len(names) > 1:
        raise BadArgument("--dsn is the address of one database. Say which with --database NAME.")
    variables = {name: read.databases[name].dsn_env for name in names}
    found = {name: dsn or os.environ.get(one or "", "").strip() for name, one in variables.items()}
    faults = [
        f"[databases.{name}] dsn_env: {variable} is not set. Set it to that database's DSN."
        if variable
        else f"[databases.{name}] has no `dsn_env`. Add one, or use --stack."
        for name, variable in variables.items()
        if not found[name]
    ]
    if faults:
        raise BadConnection("\n".join(faults))
    return found
