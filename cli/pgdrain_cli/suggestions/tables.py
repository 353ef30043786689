"""Chooses the policies that would free the most space. It only reads."""

from itertools import islice
from typing import NamedTuple

from pgdrain.operations.lookup import session_search_path
from pgdrain.store import Database
from pgdrain_cli.suggestions import frameworks, judging, relatives, trial, words
from pgdrain_cli.suggestions.proposal import PassedOver, Proposal
from pgdrain_cli.suggestions.schema import Schema

MOST_SUGGESTIONS = 20
_MOST_PASSED_OVER = 10
_MOST_JUDGED = 500
_MOST_PLANNED = 100


class Findings(NamedTuple):
    suggestions: list[trial.Suggestion]  # The one that would free the most comes first.
    passed_over: list[PassedOver]  # the biggest tables with rows that no suggestion reaches


def suggest(db: Database) -> Findings:
    schema = Schema(db)
    verdicts = frameworks.recognise(schema)
    for table in islice(schema.tables.values(), _MOST_JUDGED):
        if table.oid not in verdicts:
            verdicts[table.oid] = judging.judge(db, schema, table)
    proposed = []
    for oid, verdict in verdicts.items():
        if isinstance(verdict, Proposal):
            if isinstance(found := relatives.find(schema, verdict), PassedOver):
                verdicts[oid] = found
            else:
                proposed.append(trial.Suggestion(verdict, found))
    owned = _owned(proposed)
    best = _best(db, [one for one in proposed if one.table.oid not in owned])

    reached = {table.oid for one in best for table in [one.table, *one.relatives.children]}
    passed_over = []
    for oid, table in schema.tables.items():
        if table.bytes and oid in verdicts and oid not in reached:
            verdict = verdicts[oid]
            outranked = PassedOver(table, "It may take a policy, but others would free more.")
            passed_over.append(verdict if isinstance(verdict, PassedOver) else outranked)
    return Findings(best, passed_over[:_MOST_PASSED_OVER])


def _owned(proposed: list[trial.Suggestion]) -> set[int]:
    """The tables that only lose rows as children, because alone they would leave parents in part.

    A log about the parent, such as order_events, can still have a shorter life than the parent.
    """
    owned: set[int] = set()
    for one in proposed:
        if one.table.oid not in owned:  # Of two that are each other's children, one must remain.
            kinds = (words.Kind.LOG, words.Kind.LIKELY_LOG)
            owned |= {t.oid for t in one.relatives.children if words.kind_of(t.name) not in kinds}
    return owned - {one.table.oid for one in proposed if one.proposal.framework}


def _best(db: Database, proposed: list[trial.Suggestion]) -> list[trial.Suggestion]:
    path = session_search_path(db)
    best: list[trial.Suggestion] = []
    for one in sorted(proposed, key=lambda one: -one.family_bytes)[:_MOST_PLANNED]:
        if len(best) == MOST_SUGGESTIONS and one.family_bytes <= (best[-1].freed_bytes or 0):
            break
        best.append(trial.planned(db, path, one))
        best.sort(key=lambda one: -(one.freed_bytes or 0))  # Ties stay in the order of their size.
        del best[MOST_SUGGESTIONS:]
    return best
