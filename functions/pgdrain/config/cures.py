"""Suggests a correction for an unknown key or a TOML syntax error in the config."""

import re
from typing import Any

from pgdrain.config.models import JobSpec, Policy
from pgdrain.errors import nearest

_SYNONYMS = {
    "keep": ("retention", "retain", "ttl", "max_age", "older_than"),
    "schedule": ("cron",),
    "where": ("filter", "condition"),
    "batch_rows": ("batch_size",),
    "keep_last": ("keep_latest", "keep_newest", "keep_min", "min_rows"),
    "per": ("group_by", "partition_by"),
    "scrub": ("anonymize", "anonymise", "redact", "mask", "nullify"),
}


def for_key(key: str, value: Any, known: tuple[str, ...]) -> str:
    folded = key.lower()
    if folded in ("dsn", "url", "password"):
        instead = "`dsn_env`" if "dsn_env" in known else "--dsn, PGDRAIN_DSN"
        return f" The file never holds a login: use {instead} or the stack's secret."
    if folded == "database" and "deadline" in known:
        return ' Did you mean databases = ["NAME"]?'
    for meant, words in _SYNONYMS.items():
        if folded in words and meant in known:
            return f" Did you mean {meant}?"
    if folded in (*Policy.__struct_fields__, *JobSpec.__struct_fields__):
        owner = "policies" if folded in Policy.__struct_fields__ else "jobs"
        return f" It belongs under [{owner}.NAME]: a key goes with the heading above it."
    if hint := nearest(key, known):
        return hint
    if isinstance(value, dict) and "schedule" in known:
        return ' A name with a dot goes in quotes, as in [policies."game.events"].'
    return f" The known ones are {', '.join(known)}."


def for_syntax(line: str, error: str) -> str:
    if re.search("[\u2018-\u201e]", line):
        return 'That line has curly quotes. Retype them as straight ones (").'
    if re.search("[\xa0\u2000-\u200b\u202f\u3000\ufeff]", line):
        return "That line has a non-breaking or invisible space. Retype it with plain spaces."
    if "\r" in line.removesuffix("\r"):
        return "Its lines end in CR alone. Save it with LF or CRLF line ends."
    if line.startswith("```"):
        return "That line is a Markdown fence. Remove it."
    if re.search(r"=\s*(True|TRUE|False|FALSE|yes|no)\b", line):
        return "Write true or false, in lower case."
    if "twice" in error or "overwrite" in error:
        return "That section or key is given twice. Keep one."
    if "\\" in line:
        return "Text with a backslash goes in single quotes."
    return 'Write each line as key = "text", key = 5 or key = true, under a [section].'
