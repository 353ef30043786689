"""Writes a value as the config has it, on one line."""

import msgspec


def toml(value: object) -> str:
    import tomlkit  # Few commands write any, and it would slow the start of them all.

    plain = msgspec.to_builtins(value)
    if isinstance(plain, str) and '"' in plain and "'" not in plain and plain.isprintable():
        return tomlkit.string(plain, literal=True).as_string()
    if isinstance(plain, list):  # The library would give each table in it a heading.
        return f"[{', '.join(map(toml, plain))}]"
    if isinstance(plain, dict):
        (table := tomlkit.inline_table()).update(plain)
        return table.as_string()
    return str(tomlkit.item(plain).as_string())
