"""Escapes names for TOML and SQL, so that each stays on one line and has no control character."""

import re
from collections.abc import Callable

from pgdrain.config import writing
from pgdrain_cli.render.text import wrapped


def comment(text: str, mark: str = "#") -> list[str]:
    return wrapped(_escaped(text, _toml_escape), f"{mark} ", f"{mark} ")


def unwrapped_comment(text: str) -> str:
    return f"#   {_escaped(text, _toml_escape)}"


def toml(value: object) -> str:
    return _escaped(writing.toml(value), _toml_escape)


def folded(text: str, width: int = 90) -> list[str]:
    """The lines of a multi-line string after its opening, which TOML joins into the same text."""
    plain = toml(f"'{text}")[2:-1]  # The apostrophe asks for the form with escapes.
    lines = [""]
    for word in re.findall("[^ ]+ *", plain):
        if lines[-1] and len(lines[-1] + word) > width:
            lines.append("")
        lines[-1] += word
    return [*(f"  {line}\\" for line in lines[:-1]), f'  {lines[-1]}"""']


def in_sql(text: str) -> str:
    """Rewrites each quoted name that has unprintable characters in SQL's U&"..." form."""

    def name(found: re.Match[str]) -> str:
        escaped = _escaped(found[0].replace("\\", "\\\\"), lambda code: f"\\+{code:06X}")
        return found[0] if found[0].isprintable() else f"U&{escaped}"

    return re.sub(r'"(?:[^"]|"")*"', name, text)


def _toml_escape(code: int) -> str:
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"


def _escaped(text: str, escape: Callable[[int], str]) -> str:
    return "".join(char if char.isprintable() else escape(ord(char)) for char in text)
