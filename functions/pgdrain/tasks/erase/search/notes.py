"""SQL for what a search notes of a row that it has found, so that it can go on from there."""

import re

from pgdrain.store import listed, literal, quoted
from pgdrain.tasks.erase.tree import PERSON, Fate, Place, Step, Way

FOLDER, HASHES = "pgdrain folder", "pgdrain hashes"  # They stand beside the row's columns.


def is_by_a_cut_link(way: Way, place: Place) -> bool:
    return place.afters is not None and not way.is_by_key


def name(step: Step, way: Way, place: Place) -> str:
    return step.cut_name if is_by_a_cut_link(way, place) else step.name


def value(step: Step, way: Way, place: Place, needs_key: bool) -> str | None:
    """As JSON. None if nothing can be found from such a row."""
    alias, wanted = step.alias, set[str]()
    if is_by_a_cut_link(way, place):
        wanted = {*step.key} if step.fate is not Fate.UNLINKED else set()
    elif place.afters is not None:  # An old value that a policy has scrubbed may lead on.
        wanted = {*step.referred_to, *step.key} if step.referred_to & place.afters.keys() else set()
    elif step.referred_to or needs_key:
        wanted = {*step.referred_to, *step.key}
    if not wanted:
        return None
    each = {column: f"{alias}.{quoted(column)}::text" for column in sorted(wanted)}
    for column in wanted.intersection(one.column for one in step.new_values):
        # A value that an earlier erasure has written is nobody's.
        each[column] = f"CASE WHEN {alias}.pgdrain_is_undone THEN {each[column]} END"
    if step.referred_to and (step.table.is_partitioned or step.table.heirs):
        each["tableoid"] = f"{alias}.tableoid::text"
    if step.referred_to and place.archive:
        each[FOLDER] = literal(place.archive.folder)
    if step.name == PERSON:
        # By these, traces.sql knows the person's addresses without having them.
        addresses = (one for one in step.columns if re.search("(?i)mail|phone|username", one))
        hashes = "".join(f", md5({alias}.{quoted(one)}::text)" for one in addresses)
        each[HASHES] = f"concat_ws(' ', NULL{hashes})"
    keys, values = listed(map(literal, each)), listed(each.values())
    return f"pg_catalog.jsonb_object(ARRAY[{keys}], ARRAY[{values}])"
