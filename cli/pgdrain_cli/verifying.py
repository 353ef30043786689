"""Verifies one policy to the end, in as many calls as that takes."""

import sys

import click
import msgspec

from pgdrain.operations import plain
from pgdrain.operations.verify import Verified
from pgdrain_cli.invocation import Invocation


def verified(call: Invocation, name: str, cutoff: str | None = None) -> Verified:
    bookmark, is_shown = None, sys.stderr.isatty()
    while True:
        found = call.perform("verify", Verified, name=name, cutoff=cutoff, bookmark=bookmark)
        if not (bookmark := plain(found.bookmark)):
            return msgspec.structs.replace(found, bookmark=msgspec.UNSET)
        if is_shown:
            click.echo(f"Still counting {name}: {found.rows_overdue:,} overdue so far", err=True)
