"""What a person should do next, as a command that can be pasted into a shell."""

import shlex
from datetime import UTC, datetime

import msgspec

from pgdrain.errors import Code

MEND = "Mend the cause, then"


class Step(msgspec.Struct, frozen=True):
    code: str  # what is wrong
    advice: str
    command: str


def step(code: Code, advice: str, *words: object) -> Step:
    """`words` are the arguments of the `pgdrain` command."""
    return Step(code, advice, shlex.join(["pgdrain", *map(str, words)]))


def keep_ticking(code: Code) -> Step:
    return step(code, "Check the trigger's log or, without AWS, keep this running", "worker")


def backfill(code: Code, advice: str, schedule: str, first: datetime, last: datetime) -> Step:
    since, until = (at.astimezone(UTC).isoformat().replace("+00:00", "Z") for at in (first, last))
    return step(code, advice, "schedule", "backfill", schedule, "--from", since, "--to", until)
