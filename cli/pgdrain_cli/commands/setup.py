"""`plan` and `apply`."""

from collections import Counter

import click

from pgdrain.config import Config, to_json
from pgdrain.errors import BadArgument, NotFound, Refused, nearest
from pgdrain.operations.apply import apply as apply_config
from pgdrain.operations.apply_fleet import apply_to_each
from pgdrain.operations.plan import Plans
from pgdrain.store import Database
from pgdrain.store.naming import Name
from pgdrain.tasks.drain.planning.description import Description
from pgdrain_cli import choosing
from pgdrain_cli.choosing import Reach
from pgdrain_cli.commands.changes import changes_in
from pgdrain_cli.invocation import Invocation, by_option, complete_name, login_name
from pgdrain_cli.options import Command
from pgdrain_cli.outcomes import Outcome
from pgdrain_cli.render import plans


@click.command(cls=Command, reach=Reach.ALL, spreads_itself=True)
@click.argument("policy", required=False, shell_complete=complete_name)
@click.option("--cutoff", metavar="ISO", help="Plan for this earlier cutoff.")
def plan(call: Invocation, policy: str | None, cutoff: str | None) -> None:
    """Show what each policy would delete, and what `apply` would change.

    For a subject, it shows what an erasure would reach. It changes nothing.

    pgdrain plan
    pgdrain plan old_matches --json
    """
    if call.members:  # One that has yet to join the fleet can be planned too.
        was = {name: one.was for name, one in call.config().databases.items()}
        for name, db in call.members.items():
            db.name = Name(name, [was.get(name)])
    elif call.config().databases:
        raise BadArgument(f"The stack {call.stack} serves no fleet yet. Plan without --stack.")
    call.each(lambda one: _plan(one, policy, cutoff), plans.changes_of_a_fleet)


def _plan(call: Invocation, policy: str | None, cutoff: str | None) -> None:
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
    freed = _freed([one for one in found.policies if isinstance(one, Description)], config)
    changes = changes_in(call, config, policy)
    result = plans.Planned(found.policies, found.subjects, found.notices, changes, freed)
    refused = any(one.refusal for one in result.policies) or any(
        one.refusal for one in result.subjects
    )
    render = plans.plans if call.database else plans.plans_and_changes
    call.show(result, render, Refused.exit_code if refused else 0)


def _freed(plans: list[Description], config: Config) -> int:
    """Policies on one table take the same rows, unless each has a `where` that divides them."""
    whole, parts = Counter[str](), Counter[str]()
    for plan in plans:
        if config.policies[plan.policy].where:
            parts[plan.table] += plan.freed_bytes or 0
        else:
            whole[plan.table] = max(whole[plan.table], plan.freed_bytes or 0)
    return (whole | parts).total()


@click.command(
    cls=Command,
    instead_of_stack="`cdk deploy` applies the config to a stack.",
    reach=Reach.ALL,
    spreads_itself=True,
)
@click.option("--was", metavar="NAME", help="The earlier name of a renamed or cloned database.")
@by_option
def apply(call: Invocation, was: str | None, by: str | None) -> None:
    """Store the config in the database, all or nothing.

    It records each change to a policy or subject, for `report`. A policy that was changed, disabled
    or removed has its unfinished run cancelled. In a fleet, it checks every database before it
    changes any.

    pgdrain apply --dsn postgresql://pgdrain@localhost/game
    """
    by = by or login_name()
    if not call.members:
        call.db.name = Name(None, [was] if was else [])
        call.show(apply_config(call.db, call.config(), by=by), plans.applied)
        return
    if was and len(call.members) > 1:
        raise BadArgument("--was is about one database. Give its new name with --database NAME.")
    config, call.changes = call.config(), True

    def connect(name: str, expected: Name) -> Database:
        if known := call.members.get(name):
            return Database(known.conninfo, expected)
        return Database(choosing.addresses(config, [name], None)[name], expected)

    results = apply_to_each(
        connect, config, call.members, dict.fromkeys(call.members, was) if was else {}, by
    )
    shown = {
        name: one if isinstance(one, Exception) else Outcome(one, call.text(one, plans.applied))
        for name, one in results.items()
    }
    call.tell(call.combined(shown))
