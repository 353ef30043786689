"""The packages that go into the asset, pinned to the versions in the current environment."""

from collections.abc import Iterable, Iterator
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pgdrain.errors import BadConfig

_ONLY_FOR_THE_COMMAND = {"click", "jinja2", "prometheus-client", "rich"}
_LAMBDA = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}


def own_requirements() -> list[str]:
    """pgdrain's dependencies. They include boto3, as Lambda's own copy changes without notice."""
    needs = _needs(Requirement("pgdrain"))
    return [str(one) for one in needs if one.name not in _ONLY_FOR_THE_COMMAND]


def installed_versions(requirements: Iterable[str]) -> list[str]:
    """`name==version` for each installed requirement and its installed dependencies."""
    versions, seen, waiting = set(), set(), [_parse(line) for line in requirements]
    while waiting:
        if (wanted := waiting.pop()) in seen:
            continue
        seen.add(wanted)
        try:
            versions.add(f"{canonicalize_name(wanted.name)}=={metadata.version(wanted.name)}")
        except metadata.PackageNotFoundError:
            continue  # Only another platform or a job needs it, so uv chooses its version.
        waiting += _needs(wanted)
    return sorted(versions)


def is_pinned(line: str) -> bool:
    wanted = _parse(line)
    return bool(wanted.url) or any(one.operator in ("==", "===") for one in wanted.specifier)


def _parse(line: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise BadConfig(
            f'[aws] requirements: "{line}" is not a requirement. Write it like "httpx==0.28.1".'
        ) from None


def _needs(wanted: Requirement) -> Iterator[Requirement]:
    settings = [_LAMBDA | {"extra": extra} for extra in ("", *wanted.extras)]
    for need in map(Requirement, metadata.requires(wanted.name) or []):
        if need.marker is None or any(map(need.marker.evaluate, settings)):
            yield need
