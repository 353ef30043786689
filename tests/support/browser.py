"""A real Chromium without a screen: the machine's own, or else apt's, unpacked without root."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import apt

_PACKAGE = "chromium-headless-shell"


@contextmanager
def browser(cache):
    """It can resolve no host's name, so it reaches nothing but files."""
    program, environment = _find(cache)
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=program,
            args=["--host-resolver-rules=MAP * ~NOTFOUND"],
            env=os.environ | environment,
        )


def _find(cache):
    if program := shutil.which(_PACKAGE) or shutil.which("chromium"):
        return program, {}
    fetch = ["install", "--download-only", "--no-install-recommends", _PACKAGE]
    root = apt.unpacked(cache, "chromium", fetch)
    libraries = {str(library.parent) for library in root.rglob("lib*.so*")}
    environment = {"LD_LIBRARY_PATH": os.pathsep.join(libraries)}
    if (fonts := root / "usr/share/fonts").exists():  # The machine has none of its own.
        (root / "fonts.conf").write_text(f"<fontconfig><dir>{fonts}</dir></fontconfig>")
        environment["FONTCONFIG_FILE"] = str(root / "fonts.conf")
    return root / "usr/lib/chromium" / _PACKAGE, environment
