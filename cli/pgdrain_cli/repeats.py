"""Refuses an option that is given twice. click would keep the last, and drop the other silently."""

import click

from pgdrain.errors import BadArgument


class GroupWithoutRepeats(click.Group):
    """At the root of the tree, it checks every command below it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # The shell's completion parses unfinished lines.
            _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


def _refuse_repeats(command: click.Command, parent: click.Context, args: list[str]) -> None:
    # This parse ignores every other mistake, and leaves it to the real one.
    context = click.Context(command, parent, resilient_parsing=True)
    _, rest, given = command.make_parser(context).parse_args(list(args))
    for option in given:
        if not option.multiple and given.count(option) > 1:
            raise BadArgument(
                f"{max(option.opts, key=len)} is given more than once. Give it once, and run the "
                "command again for any other value."
            )
    if (
        isinstance(command, click.Group)
        and rest
        and (below := command.get_command(context, rest[0]))
    ):
        _refuse_repeats(below, context, rest[1:])
