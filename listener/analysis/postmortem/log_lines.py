"""The one line of a log that most likely says what went wrong."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# What runtimes print after the error itself: frames, their headings, its properties, and a closing remark.
_TRACE = re.compile(
    r"\s+(at |from |\.\.\. \d+ |\d+: |/\S+:\d+)|#\d+ +(0x|/|\{main\})|[\])}]+[,;]?$"
    r"|goroutine \d+ .*:$|created by \S+\.\S|\[signal SIG|  [a-z]\w*: \S+$"
    r"|[\w./*()\[\]-]+\((0x[0-9a-f]+|[{}, _.?])*\)$|exit status \d+$|Node\.js v\d|[Ss]tack (back)?trace:$|note: "
)
_ERROR = re.compile(
    r"^(?i:fatal|panic|error)\b|\b(FATAL|ERROR|CRITICAL)\b|\w(Error|Exception):|level\W+(error|fatal)\b"
)
# An error further up may be one that the program got past.
_NEAR_THE_END = 5
_LONGEST = 1000


def uncoloured(text: str) -> str:
    """Colours say nothing, and spelled out they bury the words. Other control sequences stay, to be shown."""
    return _COLOUR.sub("", text)


def telling_line(text: str, *, crashed: bool) -> str | None:
    """The last line before any stack trace; for a program that ended itself, an error just before that comes first."""
    # A progress bar rewrites its line, and an error often follows on the same one.
    lines = [line.rstrip() for line in re.split("[\r\n]", uncoloured(text)) if line.strip()]
    said = [line for line in lines if not _TRACE.match(line[:_LONGEST])] or lines
    errors = [line for line in said[-_NEAR_THE_END:] if crashed and _ERROR.search(line[:_LONGEST])]
    return (errors or said)[-1].strip() if said else None
