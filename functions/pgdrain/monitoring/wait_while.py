"""Asks the user's own query whether drains must wait."""

import re
from typing import NamedTuple

import psycopg
from psycopg.postgres import types

from pgdrain.config import Limits
from pgdrain.errors import Code, MissingPrivilege, Notice, Refused
from pgdrain.store import Database, Transaction, brief, query, quoted

# The SQLSTATEs that only a change to the query, the schema or the grants can cure.
_MISTAKES = ("08P01", "0A", "25", "3F", "42")
_FORM = 'Make it one query that only reads and gives true or false, as "select exists (…)" does.'
# Without pg_monitor, these columns are NULL for other roles, and a query on them is quietly false.
_VIEWS = r"(?i)\bpg_stat_(activity|replication)\b"
_HIDDEN = r"(?i)\b(state|query|backend_type|wait_event\w*|\w+_(start|change|lag|lsn))\b"


class Answer(NamedTuple):
    must_wait: bool = True  # Only a plain false lets drains work.
    error: str | None = None  # why there is no answer. It reads on from "waiting because".
    cure: str = _FORM
    may_pass: bool = False  # The error may go by itself.


@query
def sees_all_sessions(tx: Transaction) -> bool: ...
@query
def release_locks(tx: Transaction) -> None: ...


def check(db: Database, limits: Limits) -> list[Notice]:
    """Refuses a query that cannot work, and warns of one that fails just now."""
    if not (text := limits.wait_while):
        return []
    answer = ask(db, limits)
    if answer.error and not answer.may_pass:
        raise Refused(f"[database] {answer.error}. {answer.cure}", code=Code.WAIT_WHILE)
    with db.transaction(read_only=True) as tx:
        if re.search(_VIEWS, text) and re.search(_HIDDEN, text) and not sees_all_sessions(tx):
            raise MissingPrivilege(
                "[database] wait_while asks what other sessions are doing, and Postgres hides that "
                "from this role. As a superuser, run:",
                sql=f"GRANT pg_monitor TO {quoted(tx.role)};",
            )
    said = f"Drains will wait, because {answer.error}. {answer.cure}"
    return [Notice(Code.WAIT_WHILE, said)] if answer.error else []


def ask(db: Database, limits: Limits) -> Answer:
    if not limits.wait_while:
        return Answer(must_wait=False)
    timeout = str(round(limits.statement_timeout.seconds * 1000))
    with db.transaction(read_only=True, search_path=None, statement_timeout=timeout) as tx:
        try:
            with tx.savepoint(undo=True):  # That undoes any setting that the query changes.
                # A cursor takes nothing but a query, and leaves the rows after the second unread.
                tx.alone(f"DECLARE wait_while NO SCROLL CURSOR FOR {limits.wait_while}")
                result = tx.alone("FETCH 2 FROM wait_while")
        except psycopg.Error as error:
            return _failed(error, tx.role)
        finally:
            release_locks(tx)  # The query may have probed an advisory lock by taking it.
    if [column.type_code for column in result.description or []] != [types["bool"].oid]:
        return Answer(error="wait_while does not give one column of the type boolean")
    answers = [answer for (answer,) in result]
    if answers not in ([True], [False]):
        gives = "no row" if not answers else "several rows" if answers[1:] else "NULL"
        return Answer(error=f"wait_while gives {gives} instead of true or false")
    return Answer(must_wait=answers[0])


def _failed(error: psycopg.Error, role: str) -> Answer:
    said = f"wait_while fails: {brief(error).rstrip('.')}"
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return Answer(error=said, cure=f"Grant that to the role {role}.")
    if (error.sqlstate or "").startswith(_MISTAKES):
        return Answer(error=said)
    return Answer(error=said, cure="Mend the query or what it reads.", may_pass=True)
