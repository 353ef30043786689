"""One transaction, in as few round trips as it can take."""

import math
import select
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus, TransactionStatus

from pgdrain.store import rows

T = TypeVar("T")
Connection = psycopg.Connection[Any]
# Under the session's own defaults, a query might wait for a snapshot, or fail after a commit.
_BEGIN_UNHINDERED = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0"
_MARK = "/* pgdrain */ "  # By this, monitoring/views.sql tells pgdrain's sessions from the others.
_GENTLE = "/* gentle */ "  # It follows that, while the session works at the gentle pace.


class Transaction:
    """Runs SQL that is composed for a user's table. Fixed SQL goes through `queries.query`.

    Statements whose result nobody needs, such as BEGIN and SET, are sent along with the next one.
    A statement takes no parameters, so a percent sign in a user's `where` or name stays as it is.
    """

    def __init__(
        self,
        connection: Connection,
        opening: str = "",
        reconnect: Callable[[], Connection] | None = None,
        is_gentle: bool = False,
    ) -> None:
        """`opening` is BEGIN and the settings. Without it, the caller has begun the transaction."""
        self._connection, self._opening, self._reconnect = connection, opening, reconnect
        self._unsent = [opening] if opening else []
        self._mark = _MARK + _GENTLE * is_gentle
        self._cursor = rows.cursor(connection)
        self._adapters = Transformer(connection)
        self._must_roll_back = False
        self._changed: dict[str, str] = {}  # settings, since the opening
        self.unknown: dict[str, str] = {}  # each signal whose monitoring view was refused, and why

    @property
    def connection(self) -> Connection:
        """For what this class cannot do. It first sends whatever is unsent."""
        if self._unsent:
            self._send([])
        return self._connection

    @property
    def role(self) -> str:
        return self._connection.info.user

    @property
    def is_lost(self) -> bool:
        return self._connection.closed

    def run(self, statement: str) -> int:
        """Returns the number of rows that the statement returned or changed."""
        return self.execute(statement).rowcount

    def all(self, kind: type[T], statement: str) -> list[T]:
        """`kind` is a named tuple of the columns, or the type of the only column."""
        return rows.read(self.execute(statement), kind)

    def one(self, kind: type[T], statement: str) -> T | None:
        return next(iter(self.all(kind, statement)), None)

    def alone(self, statement: str) -> psycopg.Cursor[Any]:
        """For text that is not checked yet. Binary mode refuses a second statement in it."""
        return self.connection.execute(self._mark + statement, binary=True)

    def explain(self, query: str) -> Any:
        ((plans,),) = self.alone(f"EXPLAIN (VERBOSE, FORMAT JSON) {query}")
        return plans[0]["Plan"]

    def run_with_next(self, statement: str) -> None:
        """An error in this statement is raised by the next one."""
        self._unsent.append(statement)

    def set(self, **settings: str) -> None:
        """Changes settings until the transaction ends. Values are SQL, never users' text."""
        self._unsent.append(set_local(settings))
        self._changed |= settings

    @property
    def will_commit(self) -> bool:
        return not self._must_roll_back

    def roll_back_at_the_end(self) -> None:
        self._must_roll_back = True

    @contextmanager
    def savepoint(self, *, undo: bool = False) -> Iterator[None]:
        """An error inside does not end the transaction. With `undo`, nothing inside lasts."""
        self._unsent.append("SAVEPOINT pgdrain")
        try:
            yield
        except BaseException:
            undo = True
            raise
        finally:
            self._unsent.append(("ROLLBACK TO pgdrain; " if undo else "") + "RELEASE pgdrain")

    @contextmanager
    def limited(self, seconds: float) -> Iterator[None]:
        """For reads that may time out without ending the transaction. It undoes their settings."""
        with self.savepoint(undo=True):
            self.set(statement_timeout=str(math.ceil(seconds * 1000)))
            yield

    def literal(self, value: object) -> str:
        return "NULL" if value is None else self._adapters.as_literal(value).decode()

    def execute(self, text: str) -> rows.Cursor:
        self._send([text])
        while self._cursor.nextset():
            pass
        return self._cursor

    def copy_out(self, statement: str) -> Iterator[list[memoryview]]:
        """Runs a COPY TO STDOUT, and yields the rows that have arrived. Read it to its end.

        It goes to libpq itself, because psycopg's own loop takes longer for a row than Postgres.
        """
        connection = self.connection
        link, more = connection.pgconn, True
        with connection.cursor().copy(self._mark + statement):
            while more:
                arrived = []
                while (row := link.get_copy_data(1))[0] > 0:
                    arrived.append(row[1])
                yield arrived
                if more := row[0] == 0:
                    self._receive()
            results = []
            while True:
                while link.is_busy():
                    self._receive()
                if not (result := link.get_result()):
                    break
                results.append(result)
        if results[0].status != ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(results[0])

    def _receive(self) -> None:
        waiting = select.poll()
        waiting.register(self._connection.pgconn.socket, select.POLLIN)
        waiting.poll(100)  # TLS may hold bytes that the socket no longer shows.
        self._connection.pgconn.consume_input()

    def commit_each(self, selects: Sequence[str], around: str = "") -> Iterator[rows.Cursor]:
        """Ends this transaction with the first, and gives each of the others one just like it.

        That takes one round trip. After an error the rest do not run, and earlier ones stay done.
        The query `around` runs before them all, and again after the last COMMIT.
        """
        self._reconnect = None  # If the connection is lost, some may have committed.
        opening = "; ".join(filter(None, [self._opening, set_local(self._changed)]))
        each = f"\n; COMMIT; {opening}; ".join(selects)
        after = around and f"{_BEGIN_UNHINDERED}; {around}; COMMIT"
        self._send([*filter(None, [around, each, "COMMIT", after])])
        while True:
            if self._cursor.pgresult and self._cursor.pgresult.nfields:
                yield self._cursor
            if not self._cursor.nextset():
                return

    def end(self, *, failed: bool) -> None:
        status = self._connection.info.transaction_status
        if status == TransactionStatus.IDLE or self.is_lost:
            return  # Nothing was sent, or `commit_each` has ended it.
        if status == TransactionStatus.ACTIVE:  # It was interrupted in mid-statement.
            self._connection.close()
        elif failed or self._must_roll_back:
            self._unsent.clear()
            self._send(["ROLLBACK"])
        else:
            self._send(["COMMIT"])

    def _send(self, statements: list[str]) -> None:
        # Postgres parses a whole message before it runs the SET in it. So where the session reads
        # backslashes in the old way, the settings must go first.
        quoting = self._connection.pgconn.parameter_status(b"standard_conforming_strings")
        if quoting != b"on" and self._unsent and (statements or self._unsent[1:]):
            statements, self._unsent = [*self._unsent[1:], *statements], self._unsent[:1]
            self._send([])
        message = self._mark + "\n; ".join([*self._unsent, *statements])
        reconnect, self._reconnect, self._unsent = self._reconnect, None, []
        try:
            self._cursor.execute(message)
        except psycopg.OperationalError:
            if not (reconnect and self.is_lost):
                raise
            # A kept connection is often dead after a freeze or a failover. Nothing has committed.
            self._connection = reconnect()
            self._cursor, self._adapters = (
                rows.cursor(self._connection),
                Transformer(self._connection),
            )
            self._cursor.execute(message)


def set_local(settings: dict[str, str]) -> str:
    return "; ".join(f"SET LOCAL {name} = {value}" for name, value in settings.items())
