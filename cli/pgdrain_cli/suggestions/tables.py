"""Chooses the policies that would free the most space. It only reads."""

from itertools import islice
from typing import NamedTuple

from pgdrain.operations.lookup import session_search_path
from pgdrain.store import Database
from pgdrain_cli.suggestions import frameworks, judging, people, relatives, trial
from pgdrain_cli.suggestions.proposal import Basis, PassedOver, Proposal
from pgdrain_cli.suggestions.schema import Schema
from pgdrain_cli.suggestions.trial import Suggestion

MOST_SUGGESTIONS = 20
MOST_DOUBTFUL = 20
_MOST_PASSED_OVER = 10
_MOST_JUDGED = 500
_MOST_PLANNED = 100


class Findings(NamedTuple):
    schema: Schema
    suggestions: list[Suggestion]  # The one that would free the most comes first.
    doubtful: list[Suggestion]  # Each has a question, and is not planned.
    passed_over: list[PassedOver]  # the biggest tables with rows that neither list reaches
    people: people.People | None


def suggest(db: Database) -> Findings:
    schema, path = Schema(db), session_search_path(db)
    verdicts = frameworks.recognise(schema)
    for table in islice(schema.tables.values(), _MOST_JUDGED):
        if table.oid not in verdicts:
            verdicts[table.oid] = judging.judge(db, schema, table)
    each = [
        Suggestion(*relatives.find(schema, v)) for v in verdicts.values() if isinstance(v, Proposal)
    ]
    each.sort(key=lambda one: -one.family_bytes)
    with db.transaction(read_only=True, search_path=path) as tx:
        each = [
            one if one.proposal.question else trial.with_triggers(tx, schema, one) for one in each
        ]
    best = _best(db, path, _without_parts([one for one in each if not one.proposal.question]))
    reached = {table.oid for one in best for table in [one.table, *one.relatives.children]}
    doubtful = [one for one in each if one.proposal.question]
    doubtful.sort(key=lambda one: one.proposal.basis is Basis.NONE)
    del doubtful[MOST_DOUBTFUL:]

    reached |= {one.table.oid for one in doubtful}
    passed_over = [
        verdict
        if isinstance(verdict, PassedOver)
        else PassedOver(table, "Other tables come first.")
        for table in schema.tables.values()
        if table.bytes and table.oid not in reached and (verdict := verdicts.get(table.oid))
    ]
    subject = people.suggest(db, schema, path)
    return Findings(schema, best, doubtful, passed_over[:_MOST_PASSED_OVER], subject)


def _without_parts(proposed: list[Suggestion]) -> list[Suggestion]:
    """The finished steps of a run go only with it, so that no run is left in part."""
    parts: set[int] = set()
    for one in proposed:
        if one.table.oid not in parts:  # Of two that are each other's children, one must remain.
            parts |= {table.oid for table in one.relatives.children}
    return [
        o for o in proposed if o.table.oid not in parts or o.proposal.basis is not Basis.FINISHED
    ]


def _best(db: Database, path: str, proposed: list[Suggestion]) -> list[Suggestion]:
    best: list[Suggestion] = []
    for one in proposed[:_MOST_PLANNED]:
        if len(best) == MOST_SUGGESTIONS and one.family_bytes <= (best[-1].freed_bytes or 0):
            break
        best.append(trial.planned(db, path, one))
        best.sort(key=lambda one: -(one.freed_bytes or 0))  # Ties stay in the order of their size.
        del best[MOST_SUGGESTIONS:]
    return best
