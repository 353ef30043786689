"""`plan` and `apply`."""

import click

from pgdrain.config import to_json
from pgdrain.errors import BadArgument, NotFound, Refused, nearest
from pgdrain.operations.apply import apply as apply_config
from pgdrain.operations.plan import Plans
from pgdrain_cli.commands.changes import changes_in
from pgdrain_cli.invocation import Command, Invocation, complete_name
from pgdrain_cli.render import plans


@click.command(cls=Command)
@click.argument("policy", required=False, shell_complete=complete_name)
@click.option("--cutoff", metavar="ISO", help="Plan for this earlier cutoff.")
def plan(call: Invocation, policy: str | None, cutoff: str | None) -> None:
    """Show what each policy would delete, and what `apply` would change.

    For a subject, it shows what an erasure would reach. It changes nothing.

    pgdrain plan
    pgdrain plan old_matches --json
    """
    config = call.config()
    if policy in config.jobs:
        raise BadArgument(f"{policy} is a job, and only policies and subjects have a plan.")
    if policy is not None and policy not in (names := [*config.policies, *config.subjects]):
        hint = nearest(policy, names) or " Leave the name out to plan them all."
        raise NotFound(f"{call.config_path} has no policy or subject {policy}.{hint}")
    every, limits = (config.to_apply()[section] for section in ("policies", "database"))
    chosen = {name: keys for name, keys in every.items() if policy in (None, name)}
    subjects = {
        name: to_json(one) for name, one in config.subjects.items() if policy in (None, name)
    }
    found = call.perform(
        "plan",
        Plans,
        policies=chosen,
        cutoff=cutoff,
        others=every,
        database=limits,
        subjects=subjects,
    )
    result = plans.Planned(
        found.policies, found.subjects, found.notices, changes_in(call, config, policy)
    )
    refused = any(one.refusal for one in result.policies) or any(
        one.refusal for one in result.subjects
    )
    call.show(result, plans.plans, Refused.exit_code if refused else 0)


@click.command(cls=Command, instead_of_stack="`cdk deploy` applies the config to a stack.")
def apply(call: Invocation) -> None:
    """Store the config in the database, all or nothing.

    A policy that was changed, disabled or removed has its unfinished run cancelled.

    pgdrain apply --dsn postgresql://pgdrain@localhost/game
    """
    call.show(apply_config(call.db, call.config()), plans.applied)
