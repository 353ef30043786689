"""Times that a program writes to mean "never" or "not yet". Numbers have a floor for that."""

from pgdrain.store import opaque

# The zero of Go, .NET and Python; of Windows; of SQL Server; of spreadsheets; and of Unix. Each
# has a day on either side, because a zone may have moved it.
_DAYS = (
    ("0001-12-31 BC", "0001-01-02"),
    ("1600-12-31", "1601-01-02"),
    ("1752-12-31", "1753-01-02"),
    ("1899-12-29", "1900-01-02"),
    ("1969-12-31", "1970-01-02"),
)
_EDGES = ",".join(f"{first},{last} 00:00:00.000001" for first, last in _DAYS)
ALL_BEFORE = "'1970-01-03'"
NO_TIME_BEFORE = "'1980-01-01'"  # for a time that is computed from one of them, or from a number


def is_one(time: str) -> str:
    """A time is a placeholder if an odd number of the edges lie at or before it."""
    edges = f"pg_catalog.width_bucket({time}::timestamp, '{{{_EDGES}}}'::timestamp[])"
    return f"({opaque(f'{time} < {ALL_BEFORE}')} AND {edges} & 1 = 1)"
