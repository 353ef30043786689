"""The log of `pgdrain worker`."""

import json
import logging
from datetime import UTC, datetime

from pgdrain import fleet
from pgdrain_cli.render.text import printable

_STANDARD = {*vars(logging.makeLogRecord({})), "message"}


def to_standard_error(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    handler.addFilter(fleet.label)
    logger = logging.getLogger("pgdrain")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="seconds")
        facts = {k: v for k, v in vars(record).items() if k not in _STANDARD and v is not None}
        if record.exc_info:
            facts["exception"] = repr(record.exc_info[1])
        if self._as_json:
            head = {"timestamp": time, "level": record.levelname, "message": record.getMessage()}
            return json.dumps(head | facts, default=str)
        pairs = (f"{k}={json.dumps(v, default=str, ensure_ascii=False)}" for k, v in facts.items())
        return printable(" ".join([time, record.levelname, record.getMessage(), *pairs]))
