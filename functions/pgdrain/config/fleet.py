"""`[databases.NAME]`: the databases of a fleet, and what each of them changes in the config."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from pgdrain.config.entries import Text
from pgdrain.config.location import EACH_DATABASE, in_s3
from pgdrain.config.models import Config
from pgdrain.config.section import Section
from pgdrain.errors import BadConfig, nearest

MAX_DATABASES = 100
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_WAYS_TO_LOG_IN = (("secret_arn", "secret_key_arn"), ("iam_user", "iam_resource_id"))
# The keys of [aws] that describe one database.
LOGIN_KEYS = (
    *(key for way in _WAYS_TO_LOG_IN for key in way),
    *(
        "host",
        "port",
        "dbname",
        "sslmode",
        "ca_bundle",
        "database_security_group_ids",
        "moved_from",
    ),
)


class OwnKeys(Section, frozen=True):
    """Those of an entry that neither [database] nor [aws] has."""

    dsn_env: Text | None = None
    was: Text | None = None

    def faults(self) -> Iterator[tuple[str, str]]:
        # The error omits the value, which could be a DSN with its password.
        if self.dsn_env and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.dsn_env):
            yield "dsn_env", 'names the variable that holds the DSN, as in "EU_DSN".'


class Placed(Section, frozen=True):
    """The key that a policy, job or subject has only in a fleet."""

    databases: tuple[Text, ...]


def login(shared: Mapping[str, object], own: Mapping[str, object]) -> dict[str, object]:
    """An entry that names its own way to log in does not inherit the other way from [aws]."""
    others = [way for way in _WAYS_TO_LOG_IN if way[0] not in own]
    dropped = others[0] if len(others) == 1 else ()
    return {key: value for key, value in shared.items() if key not in dropped} | dict(own)


def name_faults(names: list[str]) -> Iterator[str]:
    for place, name in enumerate(names):
        if not _NAME.fullmatch(name):
            yield f"[databases.{name}]: a name has up to 63 of a-z, A-Z, 0-9, _ and -. Rename it."
        if name.lower() in map(str.lower, names[:place]):
            yield f"[databases.{name}]: another database has this name. Rename one."


def faults(config: Config) -> Iterator[str]:
    """Of a config whose sections are each right by themselves."""
    variables: dict[str, str] = {}
    for name, member in config.databases.items():
        if not (member.dsn_env or member.aws.secret_arn or member.aws.iam_user):
            yield f"[databases.{name}]: has no address. Add `dsn_env`, or a stack's `secret_arn`."
        if member.dsn_env and (first := variables.setdefault(member.dsn_env, name)) != name:
            yield f"[databases.{name}] dsn_env: {first} has the same. Give each its own variable."
    yield from (wrong := list(_unknown_names(config)))
    try:
        yield from () if wrong else _shared_places(config)
    except BadConfig as refusal:
        yield f"With a database's name for {EACH_DATABASE}, {refusal}"


def _unknown_names(config: Config) -> Iterator[str]:
    for name, chosen in config.only_in.items():
        place = f"[{_section_of(config, name)}.{name}] databases:"
        if not chosen:
            yield f"{place} is empty. Name some, or remove the key to mean all."
        for unknown in (one for one in chosen if one not in config.databases):
            hint = nearest(unknown, config.databases) or " Add that section, or remove the name."
            yield f"{place} the file has no [databases.{unknown}].{hint}"
    for name, place in () if config.databases else config.places.items():
        if EACH_DATABASE in place:
            cure = "Add [databases.NAME] sections, or write the place out."
            yield f"[{_section_of(config, name)}.{name}]: {EACH_DATABASE} needs a fleet. {cure}"


def _shared_places(config: Config) -> Iterator[str]:
    def parts(place: str) -> list[str]:
        whole = place if in_s3(place) else os.path.normpath((config.folder or "") / Path(place))
        return whole.split("/")

    folders = sorted(
        ([*parts(place), name], database, name)
        for database in config.databases
        for name, place in config.for_database(database).places.items()
    )
    said = {
        name: f"[{_section_of(config, name)}.{name}]: {one} and {other} would share the "
        f"{'ledger' if name in config.subjects else 'archive'} {'/'.join(outer)}. "
        f'Tell them apart with {EACH_DATABASE}, as in "s3://acme/{EACH_DATABASE}".'
        for (outer, one, _), (inner, other, name) in pairwise(folders)
        if one != other and inner[: len(outer)] == outer
    }
    yield from said.values()


def _section_of(config: Config, name: str) -> str:
    return "policies" if name in config.policies else "jobs" if name in config.jobs else "subjects"
