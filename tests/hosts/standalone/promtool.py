"""The real promtool: the machine's own, or else apt's. conda-forge has only the server."""

import shutil

from tests.support import apt


def find(cache):
    # Older releases of Debian and Ubuntu keep promtool in the server's package.
    fetches = (["download", package] for package in ("promtool", "prometheus"))
    return (
        shutil.which("promtool") or apt.unpacked(cache, "prometheus", *fetches) / "usr/bin/promtool"
    )
