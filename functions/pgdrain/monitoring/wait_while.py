"""Asks the user's own query whether drains must wait."""

import psycopg
from psycopg.postgres import types

from pgdrain.config import Limits
from pgdrain.errors import Code, Refused
from pgdrain.store import Database, brief

# The SQLSTATEs that only a change to the query, the schema or the grants can cure.
_MISTAKES = ("0A", "25", "3F", "42")
_EXAMPLE = 'as in "select exists (select from maintenance)"'


class _NoAnswer(Exception):
    def __init__(self, why: str, *, is_a_mistake: bool) -> None:
        self.why, self.is_a_mistake = why, is_a_mistake


def trouble(db: Database, limits: Limits) -> str | None:
    """Reads on from "waiting because". Only a plain false lets drains work."""
    try:
        return "wait_while is true" if _ask(db, limits) else None
    except _NoAnswer as error:
        return f"wait_while {error.why}".rstrip(".")


def require_usable(db: Database, limits: Limits) -> None:
    try:
        if limits.wait_while:
            _ask(db, limits)
    except _NoAnswer as error:
        if error.is_a_mistake:
            raise Refused(
                f"Nothing was applied: [database] wait_while {error.why} Make it one query that "
                f"only reads and gives one boolean, {_EXAMPLE}.",
                code=Code.PREFLIGHT_FAILED,
            ) from None


def _ask(db: Database, limits: Limits) -> bool:
    timeout = str(round(limits.statement_timeout.seconds * 1000))
    with db.transaction(read_only=True, search_path=None, statement_timeout=timeout) as tx:
        tx.roll_back_at_the_end()  # That undoes any setting that the query changes.
        try:
            # A cursor takes nothing but a query, and leaves the rows after the second unread.
            tx.alone(f"DECLARE wait_while NO SCROLL CURSOR FOR {limits.wait_while}")
            result = tx.alone("FETCH 2 FROM wait_while")
        except psycopg.Error as error:
            if tx.is_lost:
                raise
            is_a_mistake = (error.sqlstate or "").startswith(_MISTAKES)
            raise _NoAnswer(f"fails: {brief(error)}", is_a_mistake=is_a_mistake) from None
        if [column.type_code for column in result.description or []] != [types["bool"].oid]:
            raise _NoAnswer("does not give a boolean.", is_a_mistake=True)
        answers = [answer for (answer,) in result]
    if answers not in ([True], [False]):
        gives = "no row" if not answers else "several rows" if answers[1:] else "NULL"
        raise _NoAnswer(f"gives {gives} instead of true or false.", is_a_mistake=False)
    return bool(answers[0])
