"""What `plan` and `apply` print."""

import json
import math
from collections.abc import Iterator
from typing import Any

from pgdrain_cli.render.text import EXACT, count, field, moment, notices, some

_MOST_LINKS = 60
_EFFECTS = {
    "deleted": "deletes {}",
    "cascaded": "cascades to {}",
    "unlinked": "unlinks {}",
    "rewritten": "rewrites {}",
    "blocks": "blocks {}",
}


def plans(result: dict[str, Any]) -> Iterator[str]:
    if not result["policies"]:
        yield "The config has no policies."
    for place, plan in enumerate(result["policies"]):
        yield from [""] if place else []
        if plan["refusal"]:
            yield f"Policy {plan['policy']}: refused"
            yield from notices("because", [plan["refusal"]], plan)
        else:
            yield f"Policy {plan['policy']}" + ("" if plan["enabled"] else " (disabled)")
            yield from _plan(plan)
    if changes := result["changes"]:
        lines = list(_changes(changes))
        heading = "The file differs from what is applied:" if lines else "This is what is applied."
        yield from ["", heading, *lines]


def checked(result: dict[str, Any]) -> Iterator[str]:
    policies = len(result["policies"])
    has = f"{policies:,} {'policy' if policies == 1 else 'policies'}"
    yield f"{result['config']} is valid. It has {has} and {count(len(result['jobs']), 'job')}."
    yield from notices("warning", result["warnings"], result)


def undeployed(changes: dict[str, Any] | None) -> Iterator[str]:
    if changes and (changes["changed"] or changes["removed"]):
        yield "Warning: the file differs from what is deployed. The stack runs the latter."
        yield from _changes(changes | {"cancels": []})


def _changes(changes: dict[str, Any]) -> Iterator[str]:
    for word in ("added", "removed"):
        yield from field(word, ", ".join(changes[word])) if changes[word] else []
    sections = changes["changed"] | (
        {"[database]": changes["database"]} if changes["database"] else {}
    )
    for name, keys in sections.items():
        said = [
            f"{key} from {_shown(v['applied'])} to {_shown(v['file'])}" for key, v in keys.items()
        ]
        yield from field("changed", f"{name}: {'; '.join(said)}" if said else name)
    runs = [f"run {run['run_id']} of {run['name']} ({run['state']})" for run in changes["cancels"]]
    if runs:
        yield from field("cancels", f"Applying it would cancel {', '.join(some(runs))}.")


def _shown(value: object) -> str:
    return "unset" if value in (None, []) else json.dumps(value, ensure_ascii=False)


def applied(result: dict[str, Any]) -> Iterator[str]:
    changes = {word: result[word] for word in ("added", "changed", "removed") if result[word]}
    if result["cancelled_runs"]:
        changes["cancelled"] = [f"run {run_id}" for run_id in result["cancelled_runs"]]
    if result["migrations"]:
        changes["schema"] = [f"migrated to version {result['migrations'][-1]}"]
    yield "Applied." if changes else "Applied. No policy or job changed."
    for label, names in changes.items():
        yield from field(label, ", ".join(names))
    yield from notices("warning", result["warnings"], result)


def _plan(plan: dict[str, Any]) -> Iterator[str]:
    cutoff = moment(plan["cutoff"], EXACT)
    share = f" of {plan['table_rows']:,} ({plan['share']:.1%})" if plan["estimated_rows"] else ""
    yield from field("table", f"{plan['table']}, by {plan['column'] or plan['expression']}")
    yield from field("cutoff", f"{cutoff} (keep {plan['keep']})")
    if newest := plan["keep_last"]:
        groups = f"each {', '.join(plan['per'])}" if plan["per"] else "the table"
        yield from field("keeps", f"the newest {count(newest, 'row')} of {groups}, however old")
    verb = "scrubs" if plan["scrub"] else "deletes"
    yield from field(verb, f"about {count(plan['estimated_rows'], 'row')}{share}")
    for label, lines in _details(plan).items():
        for place, line in enumerate(lines):
            yield from field("" if place else label, line)
    for place, line in enumerate(_family(plan)):
        yield f"  {'' if place else 'family':<10}{line}"
    if held := [f"{one['column']} in {one['table']}" for one in plan["exemptions"]]:
        yield from field("exempt", f"Rows stay for the exempt values of {', '.join(held)}.")
    if plan["archive"]:
        yield from field("archive", plan["archive"])
    yield from field("pace", plan["pace"])
    if plan["window"]:
        yield from field("window", f"{plan['window']}. Runs wait outside it.")
    by_rows_first = sorted(plan["tables"], key=lambda one: one["walk"] in ("drop", "detach"))
    walks = [
        ("" if one["table"] == plan["table"] else f"{one['table']}: ")
        + f"{one['walk']} in {count(one['ranges'], 'range')}, because {one['why']}"
        for one in by_rows_first
    ]
    for place, line in enumerate(some(walks)):
        yield from field("" if place else "walk", line)
    if plan["partitions_pruned"]:
        yield from field(
            "skips", f"{count(plan['partitions_pruned'], 'partition')} newer than the cutoff"
        )
    if plan["hold"]:
        yield from field("held", f"{plan['hold']} Its first run waits for `pgdrain approve`.")
    yield from notices("warning", plan["warnings"], plan)
    if plan["sql"]:
        yield "  The SQL that it runs:"
        yield from (f"    {line}" for line in some(plan["sql"].split("\n"), 40))


def _details(plan: dict[str, Any]) -> dict[str, list[str]]:
    return {
        "sets": [
            f"{one['column']} to {'NULL' if one['value'] is None else repr(one['value'])}"
            for one in plan["scrub"]
        ],
        "schemas": list(_schemas(plan)) if plan["schemas"] else [],
        "examples": list(map(_example, plan["examples"])),
    }


def _schemas(plan: dict[str, Any]) -> Iterator[str]:
    lines = sorted(plan["schemas"], key=lambda one: -one.get("estimated_rows", math.inf))
    yield from some(
        [
            f"{one['schema']}: "
            + ("refused" if one["refusal"] else f"about {count(one['estimated_rows'], 'row')}")
            for one in lines
        ]
    )
    yield f"The rest of this plan shows {plan['table_shown']}."


def _example(row: dict[str, Any]) -> str:
    key = ", ".join(map("=".join, row["key"].items()))
    if row["error"]:
        return f"{key}: fails. {row['error']}"
    if row["value"] is None:
        return f"{key}: NULL, so it never expires"
    time = row["time"] or "no time"
    value = time if time == row["value"] else f"{row['value']} is {time}"
    if row["is_kept"]:
        return f"{key}: {value}, stays although it is old"
    return f"{key}: {value}, {'before the cutoff' if row['is_old'] else 'stays'}"


def _family(plan: dict[str, Any]) -> Iterator[str]:
    """Each table stands under the one that it refers to."""
    links = plan["family"]
    yield from [plan["table_shown" if plan["schemas"] else "table"]] if links else []
    for link in links[:_MOST_LINKS]:
        rows = link["estimated_rows"]
        some_rows = "an unknown number" if rows is None else f"about {rows:,}" if rows else "none"
        effect = _EFFECTS[link["effect"]].format(some_rows)
        index = ", no index" if link["indexed"] is False else ""
        branch = "   " * (link["depth"] - 1) + "+- "
        yield f"{branch}{link['table']} ({link['columns'] or 'joined'}): {effect}{index}"
    if links[_MOST_LINKS:]:
        yield f"and {len(links) - _MOST_LINKS:,} more (--json lists them)"
