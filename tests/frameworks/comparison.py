"""Cleans two copies of a framework's database, and compares the rows that each has lost."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.frameworks.site import Site


@dataclass(frozen=True)
class Check:
    name: str
    environment: str
    packages: list[str]
    fill: Callable[[Site], object]
    own_cleanup: Callable[[Site], object]
    tables: set[str]  # those that `init` must suggest a policy for, and no others
    # For a table, a condition on its rows `t`: those that the framework deletes and pgdrain keeps.
    kept: dict[str, str] = field(default_factory=dict)
    # The same for the rows that only pgdrain deletes, where the framework has no cleanup.
    taken: dict[str, str] = field(default_factory=dict)
    afterwards: Callable[[Site], str] | None = None


def compare(check, site):
    """Prints a table of counts, and yields what is wrong."""
    code = f"from importlib.metadata import version as v; print(*map(v, {check.packages}))"
    versions = zip(check.packages, site.program("python", "-c", code).split(), strict=True)
    print(f"\n{check.name}: {', '.join(map(' '.join, versions))}", flush=True)
    site.create()
    check.fill(site)
    tables = site.sql("select tablename from pg_tables where schemaname = 'public' order by 1")
    before = {table: _rows(site, table) for table in tables}
    kept = {table: _rows(site, table, which) for table, which in check.kept.items()}
    taken = {table: _rows(site, table, which) for table, which in check.taken.items()}
    check.own_cleanup(copy := site.copy())
    yield from _drain(check, site)

    print(f"  {'table':<36}{'rows':>7}{'own cleanup':>13}{'pgdrain':>9}")
    for table, rows in before.items():
        theirs, ours = rows - _rows(copy, table), rows - _rows(site, table)
        if theirs or ours:
            print(f"  {table:<36}{len(rows):>7}{len(theirs):>13}{len(ours):>9}")
        if table in check.tables and not 0 < len(ours) < len(rows):
            yield f"{table} should lose some rows and keep some"
        if wrong := (ours - theirs) ^ taken.get(table, set()):
            yield f"{table}: {len(wrong)} surprises in what only pgdrain took, as {min(wrong)}"
        if wrong := (theirs - ours) ^ kept.get(table, set()):
            yield f"{table}: {len(wrong)} surprises in what only pgdrain kept, as {min(wrong)}"
    if check.afterwards:
        print(f"  {check.afterwards(site)}", flush=True)


def _rows(site, table, which="true"):
    return set(site.sql(f'select t::text from "{table}" t where {which}'))


def _drain(check, site):
    role = f"drains_{check.name}"
    found = site.pgdrain("init", "--role", role)
    suggested = {policy["table"].removeprefix("public.") for policy in found["policies"]}
    if wrong := suggested ^ check.tables:
        yield f"init is wrong about {', '.join(sorted(wrong))}"
    site.sql("\n".join(found["grants"]))
    path = site.folder / "pgdrain.toml"
    path.write_text(re.sub(r"(?m)^(enabled +=) false$", r"\1 true", path.read_text("utf-8")))
    site.pgdrain("apply", role=role)
    for policy in found["policies"]:
        receipt = site.pgdrain("run", policy["name"], role=role)
        if receipt["state"] != "complete" or receipt["rows_blocked"]:
            yield f"{policy['name']} ended as {receipt}"
