"""What goes on beside a drain while the faults land."""

import threading
from contextlib import suppress

import psycopg


class Repeating:
    """Calls `step` in a thread, again and again, until the block ends."""

    seconds_between = 0.3

    def __init__(self, project):
        self._project, self._error, self._over = project, None, threading.Event()
        self._thread = threading.Thread(target=self._repeat)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._over.set()
        self._thread.join()
        if self._error:
            raise self._error

    def step(self):
        raise NotImplementedError

    def _connect(self):
        return psycopg.connect(self._project.dsn, options="-c jit=off")

    def _repeat(self):
        try:
            while not self._over.wait(self.seconds_between):
                with suppress(psycopg.OperationalError):  # A fault has stopped the server.
                    self.step()
        except Exception as error:
            self._error = error


class Watch(Repeating):
    """Keeps each answer to `query`. That is one statement, so it sees everything at one moment."""

    query: str

    def __init__(self, project, run_id):
        super().__init__(project)
        self._run_id, self._seen = run_id, []

    def step(self):
        self.look()

    def look(self):
        with self._connect() as connection:
            self._seen.append(connection.execute(self.query, [self._run_id]).fetchone())
