"""Draws random cases for the model, and says which situations each one puts to the test.

After a change here or to the model, `python -m tests.families.cases` prints new USUAL_SEEDS.
"""

import functools
import random
from collections import Counter, defaultdict

from tests.families.model import (
    ACTIONS,
    JOINS,
    LARGE_BATCH,
    REWRITES,
    ROOT,
    SPARE,
    Case,
    Hold,
    Key,
    Model,
    Policy,
    Trigger,
)

WALKS = ("pages", "key", "expiry")
LAYOUTS = ("partition", "keyless partition", "inheritance child")
REFUSALS = ("unrelated child", "unrelated unlink", "required unlink", "cascade into the root")
_MOST_DRAWS = 20_000

# The seeds take turns to insist on one of these.
RARE_SHAPES = (
    *(f"rewritten under {action}" for action in REWRITES),
    *(f"blocked under {action}" for action in ACTIONS if action != "cascade"),
    *(f"{effect} by a composite key" for effect in ("deleted", "unlinked", "cascaded", "held")),
    *(f"exempt by a {role} row" for role in ("root", "listed", "unlisted")),
    *(f"exempt by a row that would be {effect}" for effect in ("unlinked", "rewritten")),
    *(f"unlinked {role} row" for role in ("root", "listed", "unlisted")),
    *(f"blocked by {what}" for what in ("root row", "unlisted row", "its size", "a shared child")),
    *(f"held through {action}" for action in (*ACTIONS, *REWRITES, *JOINS)),
    *(f"held in a {layout}" for layout in LAYOUTS),
    *(f"deleted in a {layout}" for layout in LAYOUTS),
    *(
        f"{timing} trigger would {verb} a held row"
        for timing in ("before", "after")
        for verb in ("delete", "update")
    ),
    "trigger's cascade would change a held row",
    "trigger of a child would change a held row",
    "trigger of a scrub would change a held row",
    "trigger writes beside a held row",
    "trigger takes rows of a family",
    "held from above",
    "held from beside",
    "held from two keys up",
    "held through a self-reference",
    "held through a cycle",
    "held through one of two keys to a table",
    "held from a scrub",
    "only-hold flows",
    "only-hold flows from an unlisted table",
    "only-hold stops",
    "only-hold stops at a listed table's SET key",
    "deleted under own join",
    "shared by a join",
    "shared with an exempt row",
    "shared child is allowed to go",
    "self-cascade beside a hold",
    "diamond",
    "cycle between children",
    "self-reference",
    "root that refers to its child",
    "child of two roots",
    "deleted below a cascade",
    "unlinked below a cascade",
    "freed by another family",
    "split family",
    "split family whose root refers to it",
    "deferred key of a row that cascades",
    "unlink column of a row that cascades",
    *REFUSALS,
)
COMMON_SHAPES = (
    *(f"{walk} walk" for walk in WALKS),
    *(f"deleted under {action}" for action in ACTIONS),
    *(f"{kind} key" for kind in ("indexed", "unindexed", "nullable", "required")),
    "small batches",
    "large batches",
)


@functools.cache
def draw(seed):
    """A case, and its shapes."""
    chance, wanted = random.Random(seed), RARE_SHAPES[seed % len(RARE_SHAPES)]
    refusals = [wanted] if wanted in REFUSALS else []
    for _ in range(_MOST_DRAWS):
        case = _schema(chance, wanted)
        if case.refusals() != refusals or _is_refused_otherwise(case):
            continue
        _fill(case, chance, wanted)
        if refusals:
            return case, set(refusals)
        if wanted in (shapes := set(_shapes(Model(case)))):
            return case, shapes
    raise AssertionError(f"no case has the shape: {wanted}")


def _schema(chance, wanted):
    """Words of the wanted shape raise the odds of what it needs."""

    def happens(odds, *words):
        return any(word in wanted for word in words) or chance.random() < odds

    tables = [ROOT, *(f"c{n}" for n in range(1, chance.randint(3, 7)))]
    pairs = [(table, chance.choice(tables[:n])) for n, table in enumerate(tables) if n]
    pairs = [pair[::-1] if happens(0.2) else pair for pair in pairs]
    tree = len(pairs)
    pairs += [(chance.choice(tables), chance.choice(tables)) for _ in range(chance.randint(0, 3))]
    if happens(0.3, "two keys"):
        pairs.append(chance.choice(pairs))
    if happens(0.4, "cycle"):
        pairs.append(chance.choice([pair for pair in pairs if ROOT not in pair] or pairs)[::-1])
    if happens(0.4, "root"):
        pairs.append((ROOT, chance.choice(tables)))

    policy = Policy(ROOT, scrubs=happens(0.08, "scrub"))
    case = Case(tables, [], policy)
    case.layouts = {table: "partition" for table in tables if happens(0.15)}
    if not policy.scrubs:
        policy.listed = [table for table in chance.sample(tables[1:], tree) if happens(0.65)]
    for table in policy.listed:
        if happens(0.2, "keyless", "inheritance"):
            case.layouts[table] = chance.choice(LAYOUTS[1:])
    for n, (child, parent) in enumerate(pairs):
        action = chance.choice([*ACTIONS, *ACTIONS, *REWRITES, *["cascade"] * 3 * (n < tree)])
        nullable = action == "set null" or happens(0.6 if n < tree else 0.95)
        composite = ("shop", "id" if parent in case.layouts else "code")
        referenced = composite if happens(0.3) else ("id",)
        if child != parent and happens(0.2):
            may_be_own = child in policy.listed and parent in (ROOT, *policy.listed)
            action, nullable = JOINS[not (may_be_own and happens(0.7))], True
            referenced = ("code",) if happens(0.2) else referenced
        case.keys.append(Key(f"k{n}", child, parent, action, referenced, nullable, happens(0.6)))
    policy.joins = [key for key in case.keys if key.action == "own join"]

    is_careless = wanted in REFUSALS
    for key in case.keys:
        is_favoured = key.child == ROOT or key.parent not in (ROOT, *policy.listed)
        may = key.action not in JOINS and not policy.scrubs and (key.nullable or is_careless)
        if may and happens(0.45 if is_favoured else 0.2):
            policy.unlink.append(key)
    going = policy.going(case.keys)
    if not is_careless:
        policy.listed = [table for table in policy.listed if table in going]
        policy.unlink = [key for key in policy.unlink if key.parent in going]
        policy.allow_self_cascade = case.cascades_back() and happens(0.2, "self-cascade")
    policy.allow_shared = [table for table in policy.listed if happens(0.3)]
    for table, layout in list(case.layouts.items()):
        keys = [k for k in case.keys if table in (k.child, k.parent) and k.action not in JOINS]
        # No key can refer to an inheritance child's rows, and none of its keys has an action.
        if layout == "inheritance child" and not all(
            key.parent != table and case.is_partial(key) for key in keys
        ):
            case.layouts[table] = "keyless partition"

    order = chance.sample(tables, len(tables))  # Triggers lead one way, so none calls itself.
    for n in range(chance.randint(1, 3) if happens(0.3, "trigger") else 0):
        parent = ROOT if happens(0.4) else chance.choice(tables)
        if later := order[order.index(parent) + 1 :]:
            event = "update" if happens(0.8 if policy.scrubs else 0.2) else "delete"
            timing, verb = chance.choice(["before", "after"]), chance.choice(["delete", "update"])
            case.triggers.append(
                Trigger(f"g{n}", chance.choice(later), parent, timing, event, verb)
            )
    case.walk, case.workers = chance.choice(WALKS), chance.choice([1, 2])
    case.batch_rows = chance.choice([3, 6, 12, 25, LARGE_BATCH, LARGE_BATCH])
    case.split_families = bool(policy.listed) and happens(0.25, "split")
    return case


def _is_refused_otherwise(case):
    """Errs on the side of yes. Other tests cover these refusals."""

    def is_loose(join):
        """It could lead a child to several parents."""
        return join.referenced == ("code",) or case.layouts.get(join.parent) == "inheritance child"

    early = {(one.parent, one.event) for one in case.triggers if one.timing == "before"}
    for policy in case.policies:
        going = policy.going(case.keys)
        keys = [key for key in case.keys if key.parent in going]
        acting = [key for key in keys if policy.effect(key) in ("deleted", "unlinked")]
        ends = {table for key in acting for table in (key.child, key.parent)}
        unlisted = {key.child for key in keys if policy.effect(key) == "cascaded"}
        opposite = {(key.parent, key.child) for key in keys if policy.takes(key)}
        if (
            any((one, "delete") in early and policy.going(keys, one) & ends for one in unlisted)
            or any((k.child, "update") in early and k.action == "cascade" for k in policy.unlink)
            or any((key.child, key.parent) in opposite for key in policy.joins if is_loose(key))
            or any(key.parent not in (policy.table, *policy.listed) for key in policy.joins)
        ):
            return True
    return False


def _fill(case, chance, wanted):
    """Rows come in clans, one for each root, and most links stay inside a clan."""
    clans, strays = range(1, chance.randint(6, 16)), chance.choice([0, 0.05, 0.2])
    members, everyone = defaultdict(list), defaultdict(list)
    for table in case.tables:
        sizes = [1] if table == ROOT else [0, 1, 1, 1, 2, 2, 3, 6]
        each = [SPARE, *(clan for clan in clans for _ in range(chance.choice(sizes)))]
        for id, clan in enumerate(each):
            values = {"id": id, "shop": id % 3, "code": id // 3, "touched": 0, "secret": 1}
            values["tag"] = f"tag {id % 11}" if id != SPARE else None
            if table == ROOT:
                values["expired"] = id != SPARE and chance.random() < 0.75
            case.rows[table, id] = values
            members[table, clan].append(values)
            everyone[table].append(values)

    def link(one, columns, referenced, filled):
        anywhere = everyone[one.parent]
        for clan in [SPARE, *clans]:
            for values in members[one.child, clan]:
                is_stray = clan != SPARE and chance.random() < strays * (1 + (one.child == ROOT))
                parents = anywhere if is_stray else members[one.parent, clan] or anywhere[:1]
                parent = chance.choice(parents)
                link = [parent[column] for column in referenced]
                if filled < 1 and (clan == SPARE or chance.random() > filled):
                    link[chance.randrange(len(link))] = None
                values.update(zip(columns, link, strict=True))

    going = case.policy.going(case.keys)
    for key in case.keys:
        is_rare = case.policy.effect(key) == "blocks" and key.child != ROOT and key.parent in going
        filled = chance.choice([0.1, 0.25] if is_rare else [0.3, 0.6, 0.9])
        link(key, key.columns, key.referenced, filled if key.nullable else 1)
    for trigger in case.triggers:
        link(trigger, [trigger.name], ["id"], chance.choice([0.3, 0.8]))
    likely = [*case.tables, *(trigger.child for trigger in case.triggers * 2)]
    for table in chance.choices(likely, k=chance.choice([0, 1, 2, 2, 3])):
        links = [column for key in case.keys if key.child == table for column in key.columns]
        column = chance.choice(["id", "id", "tag", *links])
        if met := sorted({values[column] for values in everyone[table]} - {None, SPARE}):
            values = chance.sample(met, min(len(met), 2))
            only = chance.random() < 0.25 or "only-hold" in wanted
            case.holds.append(Hold(table, column, values, only))


def _shapes(model):
    """A key that no row uses does not count, and nor does a case in which nothing goes."""
    case = model.case
    if not model.fewest:
        return
    if model.is_tangled:
        if model.held and case.cascades_back():
            yield "self-cascade beside a hold"
        elif model.held:
            yield "trigger takes rows of a family"
    elif model.fewest == model.most and not model.torn(model.most):
        yield f"{case.walk} walk"
        yield "large batches" if case.batch_rows == LARGE_BATCH else "small batches"
        yield from _shapes_of_gone(model, model.most)
        yield from _shapes_of_blocked(model, model.most)
        yield from _shapes_of_exempt(model)


def _shapes_of_gone(model, roots):
    case, policy, writes = model.case, model.policy, model.writes(roots)
    gone = writes.taken
    if {row[0] for row in writes.indirect} & {row[0] for row in model.held}:
        yield "trigger writes beside a held row"
    for key, row, parent in model.links(gone, "deleted", "cascaded", "rewritten", "unlinked"):
        effect = policy.effect(key)
        if len(key.columns) > 1:
            yield f"{effect} by a composite key"
        if effect in ("deleted", "rewritten"):
            yield f"{effect} under {key.action}"
            yield "indexed key" if key.indexed else "unindexed key"
            yield "nullable key" if key.nullable else "required key"
        if effect in ("deleted", "unlinked") and model.role(key.parent) == "unlisted":
            yield f"{effect} below a cascade"
        if effect == "unlinked" and row not in gone:
            yield f"unlinked {model.role(key.child)} row"
        if effect == "deleted":
            yield from (f"deleted in a {layout}" for layout in _second_part(case, key, row))
            if row != parent and (key.child == key.parent or parent in model.family(row)):
                yield "self-reference" if key.child == key.parent else "cycle between children"
            if any(up not in gone for up in model.owners(row)):
                yield "shared child is allowed to go"
    for root in roots:
        family, is_split = model.family(root), case.split_families and model.is_large(root)
        ways = {(row, key.parent) for key, row, _ in model.links(family, "deleted")}
        if len(ways) > len({row for row, _ in ways}):
            yield "diamond"
        if any(model.role(row[0]) == "listed" for row in family & model.family(*roots - {root})):
            yield "child of two roots"
        if model.blockers(model.writes([root]), set()):
            yield "freed by another family"
        if is_split:
            yield "split family"
        for key, row, parent in model.links(family, "blocks", "unlinked"):
            cascades = row in family and model.role(row[0]) == "unlisted"
            if key in policy.unlink:
                if cascades and key.action in ("no action", "restrict"):
                    yield "unlink column of a row that cascades"
            elif cascades and "deferred" in key.action:
                yield "deferred key of a row that cascades"
            elif row == root and is_split:
                yield "split family whose root refers to it"
            elif row == root != parent:
                yield "root that refers to its child"


def _second_part(case, key, row):
    layout = case.layouts.get(key.child)
    if row[1] % 2 and (layout == "partition" or case.is_partial(key)):
        yield layout


def _shapes_of_blocked(model, roots):
    """Only where there is one kind of reason, which a wrong run would therefore show."""
    gone = model.writes(roots).deleted
    for root in model.due - roots:
        family, writes = model.family(root), model.writes([root])
        blockers, shared = model.blockers(writes, gone), model.shared(family, family)
        hit = writes.changed & model.held
        if sum(map(bool, (blockers, shared, hit, model.is_large(root)))) > 1:
            continue
        if not (blockers or shared or hit):
            yield "blocked by its size"
        for key, row in blockers:
            yield f"blocked by {model.role(row[0])} row"
            yield f"blocked under {key.action}"
        for row, owner in shared:
            yield "blocked by a shared child"
            if owner in model.expired:
                yield "shared with an exempt row"
            if any(key.action == "own join" and up == owner for key, up in model.parents[row]):
                yield "shared by a join"
        if hit and not hit & {row for _, row, _ in writes.fired}:
            yield "trigger's cascade would change a held row"
        for trigger in (trigger for trigger, row, _ in writes.fired if row in hit):
            yield f"{trigger.timing} trigger would {trigger.verb} a held row"
            if model.policy.scrubs or trigger.parent != ROOT:
                source = "scrub" if model.policy.scrubs else "child"
                yield f"trigger of a {source} would change a held row"


def _shapes_of_exempt(model):
    """A way counts only if some root is exempt that would not be without it."""
    case, exempt = model.case, model.expired - model.due
    keepers = {root: model.keepers(root) for root in exempt}

    def decides(rows):
        return any(some <= rows for some in keepers.values())

    for root, some in keepers.items():
        family = model.family(root)
        yield from (f"exempt by a {model.role(row[0])} row" for row in some & family)
        for key, row, _ in model.links(family, "unlinked", "rewritten"):
            if row in some and not some & family:
                yield f"exempt by a row that would be {model.policy.effect(key)}"
    for hold in case.holds:
        named, held = model.named_by(hold), model.held_by(hold)
        others = set().union(*(model.held_by(one) for one in case.holds if one is not hold))
        if hold.only:
            if decides(held - named - others):
                is_unlisted = hold.table in model.going_tables - {ROOT, *model.policy.listed}
                yield "only-hold flows" + " from an unlisted table" * is_unlisted
            changed = model.writes(model.most).changed
            for key, row in (link for up in held for link in model.referrers[up]):
                if row in changed:
                    yield "only-hold stops"
                    is_inside = {key.child, key.parent} <= {ROOT, *model.policy.listed}
                    if is_inside and key.child != ROOT and key.action in REWRITES:
                        yield "only-hold stops at a listed table's SET key"
            continue
        if not decides(held - named - others):
            continue
        if model.policy.scrubs:
            yield "held from a scrub"
        if hold.table not in model.going_tables:
            yield "held from above" if held & exempt else "held from beside"
        if decides(held - named - {row for up in named for _, row in model.referrers[up]}):
            yield "held from two keys up"
        for key in case.keys:
            lost = held - model.below(named, key.__ne__) - others
            if not decides(lost):
                continue
            yield f"held through {key.action}"
            for row in (row for row in lost if row[0] == key.child):
                yield from (f"held in a {layout}" for layout in _second_part(case, key, row))
            ends = [(one.child, one.parent) for one in case.keys if one != key]
            if len(key.columns) > 1:
                yield "held by a composite key"
            if key.child == key.parent:
                yield "held through a self-reference"
            elif (key.parent, key.child) in ends:
                yield "held through a cycle"
            elif (key.child, key.parent) in ends:
                yield "held through one of two keys to a table"


def few_seeds(among):
    """Some that reach every shape between them."""
    missing, chosen = {*COMMON_SHAPES, *RARE_SHAPES}, []
    rarity = Counter(shape for seed in among for shape in draw(seed)[1])

    def worth(seed):
        return sum(rarity[shape] ** -0.5 for shape in sorted(draw(seed)[1] & missing))

    while missing:
        chosen.append(max(among, key=worth))
        missing -= draw(chosen[-1])[1]
    return sorted(chosen)


if __name__ == "__main__":
    print("USUAL_SEEDS =", tuple(few_seeds(range(3 * len(RARE_SHAPES)))))
