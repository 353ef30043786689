"""Refuses a family that pgdrain cannot delete safely. Planning checks this, and so does a worker
whenever the catalog has changed."""

from collections.abc import Iterable

from pgdrain.errors import BadChildren, Code, MissingPrivilege, Refused
from pgdrain.rows.family import ROOT, Effect, Family, Link, mentioned
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.target import Target
from pgdrain.store import quoted


def check_family(family: Family, target: Target) -> None:
    """For the whole family, before `Family.of_table`."""
    _require_links(family, target)
    cascades_back = any(link.is_from_own for link in family.with_effect(Effect.CASCADED))
    if cascades_back and not target.allow_self_cascade:
        raise Refused(
            f"table: foreign keys cascade from {target.label} back into itself, so an expired row "
            "could take live ones with it. If that is meant, set allow_self_cascade = true.",
            code=Code.SELF_CASCADE,
            config="allow_self_cascade = true",
        )
    if target.sink:
        _require_no_cascade(family, target.sink)
    if not (target.children or target.unlink):
        return
    require_no_rule(family.members[ROOT], "table", family.members[ROOT].has_delete_rule)
    grants: list[str] = []
    for link in family.with_effect(Effect.DELETED):
        member = family.members[link.child]
        require_no_rule(member, "children", member.has_delete_rule)
        _require_no_common_pool(family, link)
        grants += missing(member, "children", None if "DELETE" in member.privileges else "DELETE")
    for link in family.with_effect(Effect.DELETED, Effect.UNLINKED):
        _require_clear_partitions(family, link)
    for link in family.with_effect(Effect.UNLINKED):
        grants += check_unlinked(family.members[link.child], link)
    for link in passed_through(family):
        grants += _check_passed_through(family.members[link.child])
    key = "children" if target.children else "unlink"
    require_none(
        grants, f"{key}: the role {family.members[ROOT].role} lacks privileges on its tables."
    )


def require_readable(members: Iterable[Member], why: str) -> None:
    require_none([grant for member in members for grant in missing(member, "table")], why)


def passed_through(family: Family) -> list[Link]:
    """The cascades to unlisted tables whose rows a batch must know, to find what refers to them."""
    acting = family.with_effect(Effect.DELETED, Effect.UNLINKED)
    links = family.leading_to(member for link in acting for member in (link.parent, link.child))
    return [link for link in links if link.effect is Effect.CASCADED]


def _require_links(family: Family, target: Target) -> None:
    for child in target.children:
        if child.oid not in family.going:
            raise BadChildren(
                f"children: {child.label} has no foreign key to {target.label} or to another "
                "listed table, apart from any that is ON DELETE SET or in `unlink`. List the table "
                "between them too, join it with { table, on }, or remove it from the list."
            )
    cut = {(link.child, name) for link in family.links for name in link.unlinked}
    for one in target.unlink:
        if (one.oid, one.column) not in cut:
            raise Refused(
                f"unlink: {one.column} of {one.label} is in no foreign key to {target.label} or to "
                "a table whose rows go with it. Check the name, or remove it from the list.",
                code=Code.BAD_UNLINK,
            )


def _require_no_common_pool(family: Family, link: Link) -> None:
    """For an `on` that runs against a key, as from attachments to the blobs that they share."""
    pool, users = family.members[link.child].label, family.members[link.parent]
    referring = [one for one in family.links if one.parent == link.child and one.key]
    named = set(mentioned(users.columns, link.on or ""))
    opposite = [
        one
        for one in referring
        if one.child in (link.parent, users.oid) and named >= {pair.child for pair in one.pairs}
    ]
    cure = (
        f"take {pool} out of `children`, and give it a policy whose `where` picks the rows that "
        "nothing refers to"
    )
    for back in opposite:
        if back.takes_the_child and back.key and not (back.key.is_unique or link.has_one_parent):
            raise BadChildren(
                f"children: several rows of {users.label} can refer to one row of {pool}, and some "
                f"of them may have to stay. So {cure}. If none is ever shared, run:",
                sql=f"CREATE UNIQUE INDEX ON {users.label} ({back.key.columns});",
            )
    for other in referring if opposite else ():
        if other not in opposite and other.effect in (Effect.CASCADED, Effect.REWRITTEN):
            raise BadChildren(
                f"children: {family.members[other.child].label} also refers to {pool}, and its key "
                "would delete or change its rows. If they belong to those of the policy, name them "
                f"in `children` or `unlink`. If they do not, {cure}."
            )


def _require_clear_partitions(family: Family, link: Link) -> None:
    if link.key and link.key.unkeyed and link.key.has_rival:
        raise Refused(
            f"{'unlink' if link.unlinked else 'children'}: in some partitions of "
            f"{family.members[link.child].label}, {link.key.columns} refers to one table, and in "
            "some to another. Others have no key on it, so pgdrain cannot tell whose their rows "
            "are. Give those their foreign key.",
            code=Code.BAD_UNLINK if link.unlinked else Code.BAD_CHILDREN,
        )


def _require_no_cascade(family: Family, sink: str) -> None:
    links = family.with_effect(Effect.CASCADED)
    code = Code.BAD_MOVE_TO if sink == "move_to" else Code.BAD_ARCHIVE
    if any(link.is_from_own for link in links):
        raise Refused(
            f"{sink}: a cascade leads back into the policy's own table, and the rows that it takes "
            f"would not be kept. Put that key's column in `unlink`, or remove `{sink}`.",
            code=code,
        )
    if labels := dict.fromkeys(family.members[link.child].label for link in links):
        raise Refused(
            f"{sink}: cascades delete rows of {', '.join(labels)}, which would not be kept. "
            "Add each of those tables to `children`.",
            code=code,
        )


def check_unlinked(member: Member, link: Link) -> list[str]:
    assert link.key is not None
    pairs = [pair for pair in link.pairs if pair.child in link.unlinked]
    if required := [pair.child for pair in pairs if not pair.may_be_null]:
        cure = "" if link.is_from_own else ", or list its table in `children` to delete those rows"
        problem = f"{required[0]} of {member.label} cannot be NULL. Make it nullable{cure}."
    elif link.key.has_period:
        problem = (
            f"the key ({link.key.columns}) of {member.label} has a PERIOD, so a row may also refer "
            "to one that stays. Take it out of `unlink`."
        )
    elif link.key.is_match_full and len(pairs) < len(link.pairs):
        problem = (
            f"the key ({link.key.columns}) of {member.label} is MATCH FULL, so its columns can "
            "only be NULL together. List them all."
        )
    elif link.key.on_delete == "c" and member.may_skip_update:
        problem = (
            f"a BEFORE UPDATE trigger on {member.label} could keep the link, and the key "
            f"({link.key.columns}) would then cascade. Make that key ON DELETE SET NULL instead."
        )
    else:
        require_no_rule(member, "unlink", member.has_update_rule)
        names = ", ".join(quoted(pair.child) for pair in pairs if not pair.may_update)
        return missing(member, "unlink", f"UPDATE ({names})" if names else None)
    raise Refused(f"unlink: {problem}", code=Code.BAD_UNLINK)


def _check_passed_through(member: Member) -> list[str]:
    if member.may_skip_delete or member.has_delete_rule:
        raise BadChildren(
            f"children: a cascade leads through {member.label}, where a trigger or rule could keep "
            "a row whose own children have gone. List that table too."
        )
    return missing(member, "children")


def require_no_rule(member: Member, key: str, has_rule: bool) -> None:
    if has_rule:
        raise Refused(
            f"{key}: {member.label} has a rule, and Postgres allows none in the one statement "
            "that deletes a family. Replace it with a trigger.",
            code=Code.BAD_UNLINK if key == "unlink" else Code.BAD_CHILDREN,
        )


def missing(member: Member, key: str, also: str | None = None) -> list[str]:
    """The grants that the role needs to read the table, and for the privilege `also`."""
    if member.row_security:
        raise row_security(key, member.label, member.role)
    if member.foreign_partition:
        raise BadChildren(
            f"{key}: {member.label} has the foreign partition {member.foreign_partition}, and "
            "pgdrain cannot checkpoint a delete on another server. Detach it."
        )
    select = None if "SELECT" in member.privileges else "SELECT"
    return member.grants(", ".join(filter(None, [select, also])))


def row_security(key: str, label: str, role: str) -> Refused:
    return Refused(
        f"{key}: row-level security on {label} applies to {role}, so a DELETE would silently miss "
        "rows. Connect as the table's owner, without FORCE ROW LEVEL SECURITY, or run:",
        code=Code.ROW_SECURITY,
        sql=f"ALTER ROLE {role} BYPASSRLS;",
    )


def require_none(grants: list[str], why: str) -> None:
    if grants:
        statements = " ".join(dict.fromkeys(grants))
        raise MissingPrivilege(f"{why} As their owner, run:", sql=statements)
