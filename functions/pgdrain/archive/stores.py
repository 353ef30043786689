"""Finds the store that a location names."""

import os
from pathlib import Path

from pgdrain.archive.folder import Folder
from pgdrain.archive.store import Store
from pgdrain.config import location
from pgdrain.errors import Code, Refused


def at(where: str) -> Store:
    if bucket_and_prefix := location.in_s3(where):
        from pgdrain.archive.s3 import Bucket  # boto3 would slow the start of every command.

        return Bucket(*bucket_and_prefix)
    return Folder(Path(where))


def is_here(where: str) -> bool:
    """False for a run's folder that lies on another machine's disk."""
    return bool(location.in_s3(where)) or os.path.isdir(where)  # noqa: PTH112


def resolved(root: str, config_folder: str | None) -> str:
    if location.in_s3(root) or Path(root).is_absolute():
        return root
    if config_folder is None:
        said = f"archive: no config file says where the folder {root} lies. Give its whole path."
        raise Refused(said, code=Code.BAD_ARCHIVE)
    return os.path.normpath(Path(config_folder, root))
