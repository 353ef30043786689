"""Refuses a tree whose steps could not be taken, or would hide rows from each other."""

from itertools import permutations

from pgdrain.errors import Code, Refused
from pgdrain.rows.family import Link, checks
from pgdrain.rows.family.catalog import Member
from pgdrain.store import Transaction, listed, quoted
from pgdrain.tables import trigger_needs
from pgdrain.tasks.erase.tree import PERSON, Fate, Step, Tree, coverage, triggers

_KEYS = {Fate.DELETED: "children", Fate.SCRUBBED: "scrub", Fate.UNLINKED: "unlink"}


def check(tx: Transaction, tree: Tree) -> None:
    grants = []
    for step in tree.steps:
        table, key = step.table, "table" if step.name == PERSON else _KEYS[step.fate]
        goes = step.fate is Fate.DELETED
        checks.require_no_rule(table, key, table.has_delete_rule if goes else table.has_update_rule)
        if barred := [name for name in step.overwritten if not step.columns[name].may_update]:
            grants += checks.missing(table, key, f"UPDATE ({listed(map(quoted, barred))})")
        for trigger, history in triggers.unnamed(tx, triggers.of_step(tx, tree, step), tree.named):
            raise coverage.unnamed_history(tx, tree, step, trigger, history)
    needs = trigger_needs.of_changes(tx, [step.change for step in tree.steps])
    grants += trigger_needs.grants(needs, tree.root.table.role)
    checks.require_none(grants, f"Keys and triggers need more of the role {tree.root.table.role}.")
    for step, other in permutations(tree.steps, 2):
        if step.table.oid == other.table.oid and other.fate is not Fate.UNLINKED:
            _require_not_hidden(step, other)
    if overwritten := [name for name in tree.root.overwritten if name in tree.root.key]:
        said = f"scrub: a request names its row by {overwritten[0]}. Take that out of `scrub`."
        raise Refused(said, code=Code.BAD_SCRUB)


def cannot_stay(table: Member, link: Link) -> Refused:
    assert link.key is not None
    does = "would delete them" if link.key.on_delete == "c" else "would keep the person's row"
    cure = f"List {table.label} in `children`"
    if link.to_unlink:
        cure += f", or put {table.name}.{link.to_unlink[0]} in `unlink`"
    else:
        cure += ", make that column nullable and unlink it, or `scrub` the row that it refers to"
    return Refused(
        f"The rows of {table.label} are to stay, but its key ({link.key.columns}) {does}. {cure}.",
        code=Code.KEY_NOT_COVERED,
    )


def _require_not_hidden(step: Step, other: Step) -> None:
    """An unlink waits for the scrubs of its table, so it hides no row from them."""
    read = {name for way in other.ways for name in way.reads}
    hidden = [name for name in step.overwritten if name in read]
    is_by_that_key = {way.link.way for way in other.ways} == {way.link.way for way in step.ways}
    if step.fate is Fate.UNLINKED and (
        other.fate is Fate.SCRUBBED or all(w.link.key for w in other.ways)
    ):
        return
    if hidden and not is_by_that_key:
        raise Refused(
            f"{_KEYS[step.fate]}: it overwrites {hidden[0]} of {step.table.label}, by which an "
            f"entry of `{_KEYS[other.fate]}` finds its rows, so those could be missed. Overwrite "
            "that column only in the entry that goes by it.",
            code=Code.BAD_SUBJECT,
        )
