"""The log of `run`, on standard error."""

import json
import sys
from collections.abc import MutableMapping
from typing import Any

import structlog

from listener.cli.text import escaped
from listener.streams.masks import Masker


def configure(style: str, masker: Masker) -> None:
    def render(_: object, level: str, event: MutableMapping[str, Any]) -> str:
        message = masker.text(event.pop("event"))
        if style == "json":
            return json.dumps({"time": event.pop("time"), "level": level, "message": message, **event})
        about = "/".join(str(event[name]) for name in ("cluster", "stream") if name in event)
        return escaped(f"{event['time'][:19]}Z {level:<7} {about and about + ': '}{message}")

    structlog.configure(
        processors=[structlog.processors.TimeStamper(fmt="iso", utc=True, key="time"), render],
        logger_factory=lambda *_: _Quiet(sys.stderr),
    )


class _Quiet(structlog.PrintLogger):
    """A log on a full disk, or into a closed pipe, must not stop the recording."""

    def msg(self, message: str) -> None:
        try:
            super().msg(message)
        except OSError:
            return

    info = warning = error = msg
