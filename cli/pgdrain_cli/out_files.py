"""Writes the file that `--out` names. It appears whole or not at all, and is its owner's alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pgdrain.errors import BadArgument


@contextmanager
def draft_of(out: Path, *, may_replace: bool) -> Iterator[Path]:
    """An empty file, which becomes `out` unless the block fails."""
    try:
        with TemporaryDirectory(dir=out.parent, prefix=".pgdrain-") as folder:
            (draft := Path(folder, "draft")).touch(0o600)
            yield draft
            (os.replace if may_replace else os.link)(draft, out)
    except OSError as error:
        raise BadArgument(
            f"--out: {out} cannot be written: {error.strerror}. Name another."
        ) from None
