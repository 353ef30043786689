"""`check`."""

import click

from pgdrain.errors import count
from pgdrain.tasks.drain.config_warnings import config_warnings
from pgdrain_cli.choosing import Reach
from pgdrain_cli.invocation import Invocation
from pgdrain_cli.options import Command
from pgdrain_cli.render.text import notices


@click.command(cls=Command, instead_of_stack="It reads only the file.", reach=Reach.NONE)
def check(call: Invocation) -> None:
    """Validate the config without a database, as in CI.

    It cannot tell whether the tables, the columns and the SQL fit. `plan` does that.

    pgdrain check --config pgdrain.toml
    """
    config = call.config()
    found = [
        one.about(n) for n, policy in config.policies.items() for one in config_warnings(policy)
    ]
    policies = len(config.policies)
    kinds = [
        f"{policies:,} {'policy' if policies == 1 else 'policies'}",
        count(len(config.jobs), "job"),
    ]
    if config.subjects:
        kinds.append(count(len(config.subjects), "subject"))
    has = f"{', '.join(kinds[:-1])} and {kinds[-1]}"
    has += f", for {count(len(config.databases), 'database')}" if config.databases else ""
    lines = [f"{call.config_path} is valid. It has {has}.", *notices("warning", found)]
    result = {
        "config": str(call.config_path),
        "policies": [*config.policies],
        "jobs": [*config.jobs],
    }
    call.show(result | {"warnings": list(map(str, found)), "notices": found}, lambda _: lines)
