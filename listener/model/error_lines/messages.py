"""Finds the error in a scheduler's message, or in a container's termination message."""

import re

from listener.model.error_lines.finding import MAX_ERROR, NOTHING, Finding
from listener.model.error_lines.logs import find_in_logs

_ONLY_A_CODE = re.compile(r"(Exit Code:|exited with code|Command exited with status) -?\d+|Error")


def find_in_message(message: str | None) -> Finding:
    message = (message or "").strip()
    if not message or _ONLY_A_CODE.fullmatch(message):
        return NOTHING
    if "\n" in message:
        return find_in_logs({"output": message})._replace(excerpt=None)
    return Finding(message[:MAX_ERROR], None, True)
