"""`make chaos`: drains under seeded faults on a throwaway Postgres and moto, and prints figures."""

import os
import sys
import time
from collections import Counter
from contextlib import contextmanager

import boto3
import click
import psycopg

from pgdrain_cli.sandbox.aws import isolated_environment, moto_server
from tests.chaos import archives, erasures, groups, undo
from tests.chaos.faults import ALL_FAULTS
from tests.chaos.harness import MUST_BE_ZERO, POLICIES, WITH_ARCHIVE, WITH_FAMILIES, rounds
from tests.chaos.sabotage import SABOTAGE
from tests.support.postgres import Postgres
from tests.support.project import Project

FAMILIES = {"some": WITH_FAMILIES, "all": [True], "none": [False]}
ARCHIVE = {"some": WITH_ARCHIVE, "all": ["archive"], "restore": ["restore"], "none": [None]}
POLICY = {"some": POLICIES, "keep_last": ["keep_last"], "scrub": ["scrub"], "plain": [None]}


@click.command(help=__doc__)
@click.option("--seed", default=1, show_default=True)
@click.option("--faults", type=click.IntRange(1), default=240, show_default=True)
@click.option("--sabotage", type=click.Choice(list(SABOTAGE)), help="Break pgdrain first.")
@click.option(
    "--families",
    type=click.Choice(list(FAMILIES)),
    default="some",
    show_default=True,
    help="Which runs have children, links to cut and exemptions.",
)
@click.option(
    "--archive",
    type=click.Choice(list(ARCHIVE)),
    default="some",
    show_default=True,
    help="Which runs archive to S3. With `restore`, all do, and each is then restored.",
)
@click.option(
    "--policy",
    type=click.Choice(list(POLICY)),
    default="some",
    show_default=True,
    help="Whether all runs use `keep_last`, all use `scrub`, some use each, or none does.",
)
def main(seed, faults, sabotage, families, archive, policy):
    if policy == "scrub":
        if {families, archive} - {"some", "none"}:
            raise click.UsageError("A scrub has no families and no archive. Leave those out.")
        families = archive = "none"
    started, ended = time.monotonic(), []
    with _servers() as (project, sqs):
        print(f"Seed {seed}, {faults} faults, PostgreSQL {project.postgres.version}\n")
        print(
            f"{'run':>3}  {'walk':8}{'pace':8}{'policy':10}{'archive':8}{'faults':>6}"
            f"{'receipt':>10}{'rows gone':>11}{'scrubbed':>10}{'children':>10}",
            flush=True,
        )
        plan = {"seed": seed, "faults": faults, "per_round": 15, "rows": 60_000}
        plan["with_families"] = FAMILIES[families]
        plan["with_archive"] = ARCHIVE[archive]
        plan["policies"] = POLICY[policy]
        if sabotage == "split-checkpoint":
            plan["step_by_step"] = [True]
        for one in rounds(project, sqs, **plan, sabotage=sabotage):
            ended.append(one)
            children = sum(one.receipt["children"].values())
            taken = one.receipt["rows_deleted"] + one.receipt["rows_scrubbed"]
            print(
                f"{len(ended):>3}  {one.walk:8}{one.pace:8}{one.policy or '':10}"
                f"{one.archiving or '':8}{len(one.faults):>6}{taken:>10,}"
                f"{one.counted['rows gone']:>11,}{one.counted['rows scrubbed']:>10,}"
                f"{children:>10,}  " + ("; ".join(one.violations()) or "ok"),
                flush=True,
            )
        landed = Counter(kind for one in ended for kind in one.faults)
        if archive != "none" and not sabotage:
            ended.append(
                one := undo.one_round(
                    project, sqs, seed=seed, rows=40_000, most=12, kinds=ALL_FAULTS
                )
            )
            landed.update(kind for stage in one.faults.values() for kind in stage)
            stages = ", ".join(f"{len(some)} in the {stage}" for stage, some in one.faults.items())
            print(
                f"{len(ended):>3}  partitions, with faults: {stages}  "
                + ("; ".join(one.violations()) or "ok")
            )
            ended.append(one := erasures.one_round(project))
            print(
                f"{len(ended):>3}  erasures, killed at each of {one.kills} steps  "
                + ("; ".join(one.violations()) or "ok")
            )
    _table({kind: landed[kind] for kind in ALL_FAULTS} | {"faults in all": landed.total()})
    counts = ("rows gone", "rows scrubbed", "checkpoints", "looks at the families")
    counts += (*groups.FIGURES, *archives.FIGURES, *MUST_BE_ZERO, *undo.MUST_BE_ZERO)
    counts += erasures.MUST_BE_ZERO
    _table({what: sum(one.counted[what] for one in ended) for what in counts})
    right = sum(not one.violations() for one in ended)
    print(
        f"\n{right} of {len(ended)} runs complete and exact, in {time.monotonic() - started:.0f} s"
    )
    sys.exit(right < len(ended))


def _table(figures):
    print("", *(f"{what:44}{number:>9,}" for what, number in figures.items()), sep="\n")


@contextmanager
def _servers():
    with Postgres() as postgres, moto_server() as moto:
        environment = isolated_environment(moto)
        os.environ.clear()
        os.environ.update(environment)
        with psycopg.connect(postgres.dsn(), autocommit=True) as admin:
            admin.execute("create role app login")
            admin.execute("create database chaos owner app")
        with Project(postgres, "chaos", postgres.folder) as project:
            yield project, boto3.client("sqs")


if __name__ == "__main__":
    main()
