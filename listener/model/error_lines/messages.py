"""Finds the error in a scheduler's message, or in a container's termination message."""

import re

from listener.model.error_lines.finding import GAP, MAX_ERROR, NOTHING, Finding
from listener.model.error_lines.lines import uncoloured
from listener.model.error_lines.logs import find_in_logs
from listener.model.error_lines.patterns import pattern
from listener.model.error_lines.signs import says_only_that_it_failed
from listener.model.error_lines.structured import read_record

_CODE = (
    r"(?:(?:docker |podman )?(?:command|container|process|task|executor) )?(?:exit|exited|terminated|failed|returned)"
    r"(?: with)?(?: non-?zero)?(?: exit)? (?:code|status):? -?\d+"
)
_SAYS_NOTHING = pattern(
    rf"(?:error:? ?(?:\(exit code \d+\))?|{_CODE}|, exit message: |[\"\s.:,]|, signal: 0)*+"
    # Mesos's states and reasons, and Tekton's results, which are meant for its controller.
    r"|(?-i:TASK_[A-Z_]+(?: (?:REASON_)?COMMAND_EXECUTOR_FAILED)?)|\[\s*\{\s*\"key\".*|completed|failed|unknown",
    re.IGNORECASE | re.DOTALL,
)
_ONLY_A_SIGNAL = pattern(
    rf"(?:{_CODE}, )?signal:? \w+(?:, exit message: \"{_CODE}\")?"
    r"|(?:(?:command|container|process|executor) )?(?:killed|terminated) (?:by|with) signal[\w /()-]{0,40}"
    # alloclog's own words for knowing no more
    r"|the scheduler never showed how this run ended|exited with code 0\b.*",
    re.IGNORECASE,
)
_KEPT_END = 170


def find_in_message(message: str | None) -> Finding:
    """There is no error in a message that says no more than the exit code."""
    text = uncoloured(message or "").strip()
    if _SAYS_NOTHING.fullmatch(text[: 2 * MAX_ERROR]):
        return NOTHING
    lines = text.splitlines()
    if len(lines) > 1 or read_record(text):
        # The kubelet can give the end of the log as the message.
        found = find_in_logs({"output": text})
        return NOTHING if _SAYS_NOTHING.fullmatch(found.error or "") else found._replace(excerpt=None)
    if len(text) > MAX_ERROR:
        # Each layer of a runtime wraps the error of the next, so the reason comes last.
        text = text[: MAX_ERROR - _KEPT_END - len(GAP)] + GAP + text[-_KEPT_END:]
    return Finding(text, None, not _ONLY_A_SIGNAL.fullmatch(text) and not says_only_that_it_failed(text))
