"""A post-mortem or an incident for a ticket.

All that may hold a cluster's text goes into code spans and fences. Backslashes would not do: trackers also act on
bare URLs, @mentions and #numbers.
"""

import re

from listener.analysis.incidents import IncidentReport
from listener.analysis.postmortem import Postmortem
from listener.wording import why_layout
from listener.wording.escaping import escaped
from listener.wording.why_text import aligned

_HARMLESS_WORD = re.compile(r"\(?(?:[A-Za-z0-9]+(?:['_-][A-Za-z0-9]+)*|[0-9]+(?::[0-9]+)+|\.\.\.)\)?[,;:]?")
_QUOTED_WHOLE = ("Error", "Example", "Message", "Earlier", "Log", "Probe", "Image", "Latest", "Asked", "Tolerate")


def render(report: Postmortem | IncidentReport, *, everything: bool = False) -> str:
    sheet = why_layout.sheet(report, everything)
    lines = [f"### {sheet.heading.capitalize()}: {_code(sheet.address)}", ""]
    lines += [f"**Verdict:** {_prose(sheet.summary)}", ""]
    for label, text in sheet.facts:
        lines.append(f"- **{label}:** {_code(text) if label in _QUOTED_WHOLE else _prose(text)}")
    for section in sheet.sections:
        body = "\n".join(line.rstrip() for line in aligned(section.rows))
        fence = _backticks(body, at_least=3)
        lines += ["", f"#### {_prose(section.title)}", "", f"{fence}text", body, fence]
    return "\n".join(lines)


def _backticks(text: str, *, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = escaped(text)
    ticks = _backticks(text, at_least=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _prose(text: str) -> str:
    """Plain words stay as they are, and any other becomes code."""
    words = []
    for word in filter(None, escaped(text).split(" ")):
        core = word.rstrip(",;") or word
        words.append(word if _HARMLESS_WORD.fullmatch(word) else _code(core) + word[len(core) :])
    return " ".join(words)
