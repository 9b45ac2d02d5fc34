"""Chooses the error and the excerpt of a run's logs."""

import re
from collections.abc import Mapping

from listener.model.error_lines.finding import MAX_ERROR, MAX_EXCERPT_LINES, NOTHING, Finding

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ERROR = re.compile(r"(?i)error|exception|fatal|panic|fail")


def find_in_logs(streams: Mapping[str, str]) -> Finding:
    text = _COLOUR.sub("", "\n".join(streams[name] for name in sorted(streams, reverse=True)))
    lines = [line.strip()[:MAX_ERROR] for line in text.splitlines() if line.strip()]
    errors = [line for line in lines if _ERROR.search(line)]
    shown = (errors or lines)[-MAX_EXCERPT_LINES:]
    return Finding(shown[-1], "\n".join(shown), bool(errors)) if shown else NOTHING
