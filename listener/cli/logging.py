"""The log of `run`, on standard error."""

import json
import logging
import re
import sys
from collections.abc import MutableMapping
from typing import Any

import structlog

from listener.model.differences import MASK
from listener.pipeline.tracebacks import whereabouts
from listener.store.connection import CONNECTION_ERRORS
from listener.streams.masks import Masker
from listener.wording.escaping import escaped

# The database's address is logged without its password, but any URL's user is masked, since it may be a token.
_MASKED_USER = re.compile(rf"(?<=postgresql://){MASK.pattern}@")


def configure(style: str, masker: Masker) -> None:
    def render(_: object, level: str, event: MutableMapping[str, Any]) -> str:
        message = _MASKED_USER.sub("", masker.text(str(event.pop("event"))))
        if style == "json":
            return json.dumps({"time": event.pop("time"), "level": level, "message": message, **event}, default=str)
        about = "/".join(str(event[name]) for name in ("cluster", "stream") if name in event)
        return escaped(f"{event['time'][:19]}Z {level:<7} {about and about + ': '}{message}")

    structlog.configure(
        processors=[structlog.processors.TimeStamper(fmt="iso", utc=True, key="time"), render],
        logger_factory=lambda *_: _Quiet(sys.stderr),
    )
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING, force=True)


class _Libraries(logging.Handler):
    """What asyncio and other libraries log: once, and without the values and tracebacks that can quote a secret."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[tuple[str, int, object]] = set()

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        # Whoever used a broken connection reports it, in better words.
        if isinstance(error, CONNECTION_ERRORS) or (key := (record.pathname, record.lineno, type(error))) in self._said:
            return
        self._said.add(key)
        words = re.split(r"[\n(<%]", str(record.msg))[0].strip() or "a warning"
        structlog.get_logger().warning(f"{record.name}: {words}" + (f" ({whereabouts(error)})" if error else ""))


class _Quiet(structlog.PrintLogger):
    """A log on a full disk, or into a closed pipe, must not stop the recording."""

    def msg(self, message: str) -> None:
        try:
            super().msg(message)
        except OSError:
            return

    debug = info = warning = error = msg
