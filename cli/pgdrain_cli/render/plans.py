"""What `plan` and `apply` print."""

from collections.abc import Iterator

from pgdrain.errors import count
from pgdrain.operations.apply import Applied
from pgdrain.operations.changes import Changes
from pgdrain.operations.plan import Plans, Refusal
from pgdrain.operations.subjects import Branch, SubjectPlan
from pgdrain.tasks.drain.planning.description import Description
from pgdrain.tasks.drain.planning.survey import Example
from pgdrain_cli.render.changes import listed
from pgdrain_cli.render.text import (
    EXACT,
    drawn,
    field,
    fields,
    moment,
    notices,
    printable,
    size,
    some,
    together,
)

_MOST_LINKS = 60
_EFFECTS = {
    "deleted": "deletes {}",
    "cascaded": "cascades to {}",
    "unlinked": "unlinks {}",
    "rewritten": "rewrites {}",
    "blocks": "blocks {}",
}


class Planned(Plans):
    changes: Changes | None
    freed_bytes: int  # by all the policies shown


def plans_and_changes(result: Planned) -> Iterator[str]:
    yield from plans(result)
    yield from ["", *_changes(result.changes)] if result.changes else []
    yield from _total(result.freed_bytes)


def changes_of_a_fleet(each: dict[str, Planned | None]) -> Iterator[str]:
    texts = {n: "\n".join(_changes(one.changes)) for n, one in each.items() if one and one.changes}
    yield from list(together({name: printable(text) for name, text in texts.items()}))[:-1]
    yield from _total(sum(one.freed_bytes for one in each.values() if one))


def _total(freed: int) -> list[str]:
    said = f"In all, these policies would free about {size(freed)} for new rows."
    return ["", said] if freed else []


def plans(result: Planned) -> Iterator[str]:
    if not (result.policies or result.subjects):
        yield "The config has no policies."
    for place, plan in enumerate(result.policies):
        yield from [""] if place else []
        if isinstance(plan, Refusal):
            yield f"Policy {plan.policy}: refused"
            yield from notices("because", plan.notices)
        else:
            yield f"Policy {plan.policy}" + ("" if plan.enabled else " (disabled)")
            yield from _plan(plan)
    for place, subject in enumerate(result.subjects, len(result.policies)):
        yield from [""] if place else []
        yield from _subject(subject)
    yield from notices("warning", result.notices)


def _changes(changes: Changes) -> list[str]:
    lines = list(listed(changes))
    return [
        "The file differs from what is applied:" if lines else "This is what is applied.",
        *lines,
    ]


def _plan(plan: Description) -> Iterator[str]:
    cutoff = moment(plan.cutoff, EXACT)
    share = f" of {plan.table_rows:,} ({plan.share:.1%})" if plan.estimated_rows else ""
    yield from field("table", f"{plan.table}, by {plan.column or plan.expression}")
    yield from field("cutoff", f"{cutoff} (keep {plan.keep})")
    if newest := plan.keep_last:
        groups = f"each {', '.join(plan.per)}" if plan.per else "the table"
        yield from field("keeps", f"the newest {count(newest, 'row')} of {groups}, however old")
    verb = "scrubs" if plan.scrub else "deletes"
    yield from field(verb, f"about {count(plan.estimated_rows, 'row')}{share}")
    if plan.freed_bytes:
        yield from field("frees", f"about {size(plan.freed_bytes)}, with indexes")
    yield from fields("sets", map(new_value, plan.scrub))
    yield from fields("schemas", _schemas(plan))
    yield from fields("examples", map(_example, plan.examples))
    yield from drawn("family", _family(plan))
    if held := [f"{one['column']} in {one['table']}" for one in plan.exemptions]:
        yield from field("exempt", f"Rows stay for the exempt values of {', '.join(held)}.")
    kept = f"for {plan.archive_keep}" if plan.archive_keep else "for ever"
    yield from field("archive", plan.archive and f"{plan.archive}, {kept}")
    yield from field("moves to", plan.move_to and f"the schema {plan.move_to}")
    yield from field("pace", plan.pace)
    if plan.window:
        yield from field("window", f"{plan.window}. Runs wait outside it.")
    by_rows_first = sorted(plan.tables, key=lambda one: one.walk in ("drop", "detach"))
    walks = [
        ("" if one.table == plan.table else f"{one.table}: ")
        + f"{one.walk} in {count(one.ranges, 'range')}, because {one.why}"
        for one in by_rows_first
    ]
    yield from fields("walk", some(walks, 3))
    if plan.partitions_pruned:
        yield from field(
            "skips", f"{count(plan.partitions_pruned, 'partition')} newer than the cutoff"
        )
    if plan.hold:
        yield from field("held", f"{plan.hold} Its first run waits for `pgdrain approve`.")
    yield from notices("warning", plan.notices)
    if plan.sql:
        yield "  The SQL that it runs:"
        yield from (f"    {line}" for line in some(plan.sql.split("\n"), 40))


def _subject(plan: SubjectPlan) -> Iterator[str]:
    state = ": refused" if plan.refusal else "" if plan.enabled else " (disabled)"
    yield f"Subject {plan.subject}{state}"
    if plan.refusal:
        yield from notices("because", plan.notices)
    else:
        yield from field("table", f"{plan.table}, by {', '.join(plan.key)}")
        yield from fields("stays", (f"with {new_value(one)}" for one in plan.sets))
        yield from drawn("reaches", [str(plan.table), *map(_branch, plan.tree)] * bool(plan.tree))
        yield from field("copies", ", ".join(some(plan.copies)))
        yield from field("grace", plan.grace if plan.grace[0] != "0" else None)
        yield from field("ledger", plan.ledger)
        yield from notices("warning", plan.notices)
    if likely := [f"{one.table}.{one.column}" for one in plan.not_reached]:
        said = "These columns have no foreign key. Join each with an `on`, or `ignore` its table:"
        yield from fields("check", [said, *some(likely, 30)])


def _branch(one: Branch) -> str:
    does = {"deleted": "deletes", "unlinked": "unlinks", "scrubbed": "scrubs "}[one.effect]
    columns = ", ".join(str(entry["column"]) for entry in one.sets)
    return f"{'   ' * (one.depth - 1)}+- {one.table} ({one.columns or 'joined'}): {does}{columns}"


def new_value(entry: dict[str, str | None]) -> str:
    value = "NULL" if entry.get("value") is None else repr(entry["value"])
    return f"{entry['column']} to {entry.get('expression', value)}"


def _schemas(plan: Description) -> Iterator[str]:
    if plan.schemas:
        lines = sorted(plan.schemas, key=lambda one: (not one.refusal, -one.estimated_rows))
        each = ((one.schema, one.refusal, count(one.estimated_rows, "row")) for one in lines)
        yield from some([f"{name}: {'refused' if no else f'about {n}'}" for name, no, n in each])
        yield f"The rest of this plan shows {plan.table_shown}."


def _example(row: Example) -> str:
    key = ", ".join(map("=".join, row.key.items()))
    if row.error:
        return f"{key}: fails. {row.error}"
    if row.value is None:
        return f"{key}: NULL, so it never expires"
    time = row.time or "no time"
    value = time if time == row.value else f"{row.value} is {time}"
    if row.is_kept:
        return f"{key}: {value}, stays although it is old"
    return f"{key}: {value}, {'before the cutoff' if row.is_old else 'stays'}"


def _family(plan: Description) -> Iterator[str]:
    """Each table stands under the one that it refers to."""
    links = plan.family
    yield from [plan.table_shown] if links else []
    for link in links[:_MOST_LINKS]:
        rows = link.estimated_rows
        some_rows = "an unknown number" if rows is None else f"about {rows:,}" if rows else "none"
        effect = _EFFECTS[link.effect].format(some_rows)
        index = ", no index" if link.indexed is False else ""
        branch = "   " * (link.depth - 1) + "+- "
        yield f"{branch}{link.table} ({link.columns or 'joined'}): {effect}{index}"
    if links[_MOST_LINKS:]:
        yield f"and {len(links) - _MOST_LINKS:,} more (--json lists them)"


def applied(result: Applied) -> Iterator[str]:
    changes = {w: names for w in ("added", "changed", "removed") if (names := getattr(result, w))}
    if result.cancelled_runs:
        changes["cancelled"] = [f"run {run_id}" for run_id in result.cancelled_runs]
    if result.database:
        changes["database"] = result.database
    if result.fleet:
        changes["fleet"] = [f"{result.fleet}, so restart the fleet's workers"]
    if result.migrations:
        changes["schema"] = [f"migrated to version {result.migrations[-1]}"]
    yield "Applied." if changes else "Applied. No policy or job changed."
    for label, names in changes.items():
        yield from field(label, ", ".join(names))
    yield from notices("warning", result.notices)
