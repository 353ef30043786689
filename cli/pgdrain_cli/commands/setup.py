"""`check`, `plan` and `apply`."""

from typing import Any

import click

from pgdrain.config import Config, to_json
from pgdrain.errors import Refused, nearest
from pgdrain.notices import Code
from pgdrain.operations.apply import apply as apply_config
from pgdrain.planning import review
from pgdrain_cli.invocation import Invocation, common_options, complete_name
from pgdrain_cli.render import plans


@click.command()
@common_options(instead_of_stack="It reads only the file.")
def check(call: Invocation) -> None:
    """Validate the config without a database, as in CI.

    It cannot tell whether the tables, the columns and the SQL fit. `plan` does that.

    \b
    Example:
      pgdrain check --config pgdrain.toml
    """
    config = call.config()
    warnings = [
        notice.about(name)
        for name, policy in config.policies.items()
        for notice in review.config_warnings(policy)
    ]
    found = {
        "config": str(call.config_path),
        "policies": [*config.policies],
        "jobs": [*config.jobs],
    }
    call.show(found | review.in_words(warnings), plans.checked)


@click.command()
@click.argument("policy", required=False, shell_complete=complete_name)
@click.option("--cutoff", metavar="ISO", help="Plan for this earlier cutoff.")
@common_options()
def plan(call: Invocation, policy: str | None, cutoff: str | None) -> None:
    """Show what each policy would delete, and what `apply` would change.

    It changes nothing.

    \b
    Examples:
      pgdrain plan
      pgdrain plan old_matches --json
    """
    config = call.config()
    if policy in config.jobs:
        raise Refused(f"{policy} is a job, and only policies have a plan.", code=Code.BAD_ARGUMENT)
    if policy is not None and policy not in config.policies:
        hint = nearest(policy, config.policies) or " Leave the name out to plan them all."
        raise Refused(f"{call.config_path} has no policy {policy}.{hint}", code=Code.NOT_FOUND)
    every = {name: to_json(one) for name, one in config.policies.items()}
    chosen = {name: keys for name, keys in every.items() if policy in (None, name)}
    result = call.perform("plan", policies=chosen, cutoff=cutoff, others=every)
    result["changes"] = changes_in(call, config, policy)
    refused = any(one["refusal"] for one in result["policies"])
    call.show(result, plans.plans, Refused.exit_code if refused else 0)


@click.command()
@common_options(instead_of_stack="`cdk deploy` applies the config to a stack.")
def apply(call: Invocation) -> None:
    """Store the config in the database, all or nothing.

    A policy that was changed, disabled or removed has its unfinished run cancelled.

    \b
    Example:
      pgdrain apply --dsn postgresql://pgdrain@localhost/game
    """
    call.show(apply_config(call.db, call.config()), plans.applied)


def changes_in(call: Invocation, config: Config, only: str | None) -> dict[str, Any] | None:
    """None if this role may not read what is applied, or if the schema has another version."""
    sections = {
        "policies": {name: to_json(policy) for name, policy in config.policies.items()},
        "jobs": {name: to_json(job) for name, job in config.jobs.items()},
        "database": to_json(config.database),
    }
    try:
        found: dict[str, Any] = call.perform("changes", **sections, only=only)
    except Refused:
        return None
    return found


COMMANDS = [check, plan, apply]
