"""Says why a statement failed, without any value of the person's that its error may quote."""

import re

import psycopg

from pgdrain.errors import PgdrainError

# Postgres names no value in the first line of these classes of errors.
_WITHOUT_VALUES = ("08", "0A", "23", "25", "27", "3F", "40", "42", "53", "54", "55", "57", "58")


def in_words(error: psycopg.Error | PgdrainError) -> str:
    if isinstance(error, PgdrainError):
        return str(error)
    code, said = error.sqlstate or "", (error.diag.message_primary or "").rstrip(".")
    function = re.search(r"PL/pgSQL function (.+?)\(", error.diag.context or "")
    is_raised = error.diag.source_function == "exec_stmt_raise"
    if function and function[1] == "pgdrain.unless":
        return error.diag.message_primary or ""
    where = f" in the function {function[1]}" if function else ""
    if code.startswith(_WITHOUT_VALUES) and not is_raised:
        return f"Postgres answered{where}: {said}."
    return (
        f"Postgres answered with the error {code} ({type(error).__name__}){where}. Its text may "
        "quote the person's data, so only the server's log has it."
    )
