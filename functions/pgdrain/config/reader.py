"""Reads the config file, and reports all of its errors together."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pgdrain.config import cures, fleet
from pgdrain.config.aws import Aws
from pgdrain.config.models import Config, JobSpec, Limits, Member, Policy, Scheduled
from pgdrain.config.section import Section
from pgdrain.config.subjects import Subject
from pgdrain.config.values import read_value
from pgdrain.errors import BadConfig, Code, Notice, Refused

MAX_BYTES = 262_144
MAX_ENTRIES = 500
MAX_KEY_PARTS = 40
_SECTIONS = ("policies", "jobs", "subjects", "database", "aws", "databases")
S = TypeVar("S", bound=Section)


def load(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadConfig(
            f"Cannot read {path}: {error.strerror}. "
            "Name the config with --config, or write one with `pgdrain init`."
        ) from None
    if len(data) > MAX_BYTES:
        raise BadConfig(f"{path} is over the limit of {MAX_BYTES // 1024} KiB. Make it smaller.")
    try:
        document = _document(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BadConfig(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except Refused as error:
        raise BadConfig(f"{path}: {error}") from None
    return parse(document, source=str(path), folder=path.resolve().parent)


def parse(
    document: dict[str, Any], source: str = "The config", folder: Path | None = None
) -> Config:
    """Checks a config that is already a dict, as TOML or JSON gives it."""
    faults: list[str] = []
    sections = dict(_known(document, _SECTIONS, "", "section", faults))
    entries = {kind: _table(sections.get(kind, {}), f"[{kind}]", faults) for kind in _SECTIONS[:3]}
    if (count := sum(map(len, entries.values()))) > MAX_ENTRIES:
        raise BadConfig(
            f"{source} has {count} policies, jobs and subjects, and the limit is {MAX_ENTRIES}. "
            "For many schedules of one job, insert rows into pgdrain.cron_schedules."
        )
    faults += _name_faults(entries)
    entries, only_in = _without_databases(entries, faults)
    policies = _entries(Policy, "policies", entries["policies"], faults)
    jobs = _entries(JobSpec, "jobs", entries["jobs"], faults)
    subjects = _entries(Subject, "subjects", entries["subjects"], faults)
    database = _section(Limits, "[database]", sections.get("database", {}), faults)
    members, raw_aws = (
        _table(sections.get("databases", {}), "[databases]", faults),
        sections.get("aws", {}),
    )
    # In a fleet, [aws] may hold the part of a login that the entries share.
    shared, raw_aws = _split(raw_aws, fleet.LOGIN_KEYS if members else ())
    aws = _section(Aws, "[aws]", raw_aws, faults)
    if not faults and database and aws:
        databases = _members(members, sections.get("database", {}), shared, faults)
        config = Config(policies, jobs, database, aws, folder, subjects, databases, only_in)
        if not (faults := faults or list(fleet.faults(config))):
            return config
    causes = [Notice(Code.BAD_CONFIG, fault) for fault in faults]
    raise BadConfig("\n  ".join([f"{source} cannot be used:", *faults]), causes=causes)


def _members(
    named: dict[str, Any], limits: dict[str, Any], login: dict[str, Any], faults: list[str]
) -> dict[str, Member]:
    if len(named) > fleet.MAX_DATABASES:
        faults.append(
            f"[databases]: there are {len(named)}, and the limit is {fleet.MAX_DATABASES}. Split "
            "them over several files, each with a worker or a stack of its own."
        )
        return {}
    faults += fleet.name_faults(list(named))
    members, of_limits = {}, Limits.__struct_fields__
    known = (*fleet.OwnKeys.__struct_fields__, *fleet.LOGIN_KEYS, *of_limits)
    for name, raw in named.items():
        place = f"[databases.{name}]"
        given = dict(_known(_table(raw, place, faults), known, f"{place} ", "key", faults))
        own_limits, given = _split(given, of_limits)
        own_login, given = _split(given, fleet.LOGIN_KEYS)
        read = _section(Limits, place, _split(limits, of_limits)[0] | own_limits, faults)
        aws = _section(Aws, place, fleet.login(login, own_login), faults)
        if (own := _section(fleet.OwnKeys, place, given, faults)) and read and aws:
            members[name] = Member(read, own.was, own.dsn_env, aws)
    return members


def _without_databases(
    entries: dict[str, dict[str, Any]], faults: list[str]
) -> tuple[dict[str, dict[str, Any]], dict[str, tuple[str, ...]]]:
    """Takes that key out, so that a database stores the same policy in a fleet as alone."""
    rest, only_in = {kind: dict[str, Any]() for kind in entries}, {}
    for kind, named in entries.items():
        for name, keys in named.items():
            given, rest[kind][name] = _split(keys, ("databases",))
            if given and (placed := _section(fleet.Placed, f"[{kind}.{name}]", given, faults)):
                only_in[name] = placed.databases
    return rest, only_in


def _split(raw: Any, keys: tuple[str, ...]) -> tuple[dict[str, Any], Any]:
    """A section's values for these keys, and the rest of it."""
    if not isinstance(raw, dict):
        return {}, raw
    taken = {key.lower(): value for key, value in raw.items() if key.lower() in keys}
    return taken, {key: value for key, value in raw.items() if key.lower() not in keys}


def _document(text: str) -> dict[str, Any]:
    too_deep = BadConfig("values are nested too deeply. Flatten them.")
    # tomllib's time and memory grow with the square of a dotted key's length.
    part = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')"""
    if re.search(rf"(?:\.[ \t]*+{part}[ \t]*+){{{MAX_KEY_PARTS}}}", text):
        raise too_deep
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        raise BadConfig(f"{error}. {cures.for_syntax(line, str(error))}") from None


def _name_faults(entries: dict[str, dict[str, Any]]) -> Iterator[str]:
    seen: set[str] = set()
    for kind, named in entries.items():
        for name in named:
            if not re.fullmatch(r"\w[\w.-]{0,62}", name) or name.isdigit():
                yield (
                    f"[{kind}.{name}]: a name has up to 63 letters, digits, _ . or -, and is "
                    "not a number, which would read as a run's id. Rename it."
                )
            if name.lower() in seen:
                yield f"[{kind}.{name}]: another policy, job or subject has this name. Rename one."
            seen.add(name.lower())


def _entries(kind: type[S], title: str, named: dict[str, Any], faults: list[str]) -> dict[str, S]:
    if loose := [name for name, keys in named.items() if not isinstance(keys, dict)]:
        cure = f"put keys under a name in single brackets, as [{title}.NAME]."
        faults.append(f"[{title}] {', '.join(loose)}: {cure}")
    read = {
        name: _section(kind, f"[{title}.{name}]", keys, faults)
        for name, keys in named.items()
        if name not in loose
    }
    return {name: section for name, section in read.items() if section is not None}


def _section(kind: type[S], place: str, raw: Any, faults: list[str]) -> S | None:
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    given = dict(_known(_table(raw, place, faults), tuple(fields), f"{place} ", "key", faults))
    values = {}
    for key, field in fields.items():
        try:
            if key in given:
                values[key] = read_value(key, given[key], field.type)
            elif field.required:
                raise BadConfig("is missing. Add it.")
            elif key == "column" and "expression" not in given:
                raise BadConfig("is missing. Add it, or an `expression` that gives a row's time.")
        except Refused as error:
            faults.append(f"{place} {key}: {error}")
    is_whole = all(key in values for key, field in fields.items() if field.required)
    section = kind(**values) if is_whole else None
    # If a required key is missing, still check the schedule.
    shared = {key: value for key, value in values.items() if key in Scheduled.__struct_fields__}
    found, unread = (section or Scheduled(**shared)).faults(), given.keys() - values.keys()
    # A value that could not be read looks missing, which must not be blamed on another key too.
    unread |= {"per"} if "keep_last" in unread else set()
    faults += [f"{place} {key}: {fault}" for key, fault in found if key not in unread]
    return section


def _table(raw: Any, place: str, faults: list[str]) -> dict[str, Any]:
    if isinstance(raw, dict):
        return raw
    faults.append(f"{place}: must be a section. Write its heading in single brackets.")
    return {}


def _known(
    raw: dict[str, Any], known: tuple[str, ...], place: str, noun: str, faults: list[str]
) -> Iterator[tuple[str, Any]]:
    """Yields the items whose keys are known, ignoring case, and adds the others to `faults`."""
    seen = set()
    for key, value in raw.items():
        if key.lower() in seen:
            faults.append(f"{place}{key}: is given twice, in different letter case. Keep one.")
        elif key.lower() in known:
            seen.add(key.lower())
            yield key.lower(), value
        else:
            faults.append(f"{place}{key}: unknown {noun}.{cures.for_key(key, value, known)}")
