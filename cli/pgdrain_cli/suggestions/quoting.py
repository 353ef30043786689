"""Escapes names for TOML and SQL, so that each stays on one line and has no control character."""

import re
from collections.abc import Callable

from pgdrain.config import writing
from pgdrain_cli.render.text import wrapped


def comment(text: str, mark: str = "#") -> list[str]:
    return wrapped(_escaped(text, _toml_escape), f"{mark} ", f"{mark} ")


def unwrapped_comment(text: str) -> str:
    return f"#   {_escaped(text, _toml_escape)}"


def toml(value: str | bool | list[str]) -> str:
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


def identifier(quoted: str) -> str:
    """Rewrites a result of quote_ident() in SQL's U&"..." form if it has unprintable characters."""
    if quoted.isprintable():
        return quoted
    return "U&" + _escaped(quoted.replace("\\", "\\\\"), lambda code: f"\\+{code:06X}")


def _toml_escape(code: int) -> str:
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"


def _escaped(text: str, escape: Callable[[int], str]) -> str:
    return "".join(char if char.isprintable() else escape(ord(char)) for char in text)
