"""`make frameworks`: compares the policies that `init` suggests with each framework's own cleanup.

Each framework makes its real schema. After that is filled, the framework cleans one copy and
pgdrain drains another, under exactly the grants that `init` printed. The two may differ only in the
rows that the check names.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.frameworks import airflow, apps
from tests.frameworks.comparison import compare
from tests.frameworks.site import Site
from tests.support.postgres import Postgres

CHECKS = {check.name: check for check in [*apps.CHECKS, *airflow.CHECKS]}


def main():
    parser = argparse.ArgumentParser(prog="make frameworks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CHECKS)}; by default, all")
    names = parser.parse_args().names or list(CHECKS)
    if unknown := set(names) - set(CHECKS):
        parser.error(f"there is no check named {', '.join(unknown)}")
    faults = []
    with Postgres() as server:
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                site = Site(server, name, CHECKS[name].environment, Path(folder))
                faults += [f"{name}: {fault}" for fault in compare(CHECKS[name], site)]
    print("\n".join(faults) or "All checks passed.")
    return bool(faults)


sys.exit(main())
