"""A post-mortem or an incident for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from listener.analysis.incidents import IncidentReport
from listener.analysis.postmortem import Postmortem
from listener.wording import why_layout
from listener.wording.escaping import escaped

_LABEL = 9
_BOLD, _RED, _GREEN, _YELLOW, _CYAN = "1", "1;31", "1;32", "1;33", "1;36"
_TONES = {"good": _GREEN, "doubtful": _YELLOW, "bad": _RED}


def render(
    report: Postmortem | IncidentReport, *, everything: bool = False, colour: bool = False, width: int | None = None
) -> str:
    """Lines are wrapped only for a given width, so that a pipe gets each fact on one line."""

    def paint(text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if colour else text

    def labelled(label: str, text: str, code: str) -> str:
        indent = max(_LABEL, len(label) + 1)
        return paint(label, code) + " " * (indent - len(label)) + _wrapped(escaped(text), indent, width)

    sheet = why_layout.sheet(report, everything)
    lines = [labelled(sheet.heading.upper(), f"{sheet.address}: {sheet.summary}", _TONES[sheet.tone])]
    for label, text in sheet.facts:
        lines.append(labelled(label, text, {"Next": _CYAN, "Caveat": _YELLOW}.get(label, _BOLD)))
    for section in sheet.sections:
        lines += ["", paint(escaped(section.title), _BOLD)]
        lines += [f"  {line}".rstrip() for line in aligned(section.rows, None if section.verbatim else width)]
    return "\n".join(lines)


def aligned(rows: Sequence[Sequence[str]], width: int | None = None) -> Iterator[str]:
    cells = [[escaped(cell.expandtabs(4)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*(row for row in cells if len(row) > 1), strict=True)]
    for *leading, last in cells:
        start = "".join(cell + " " * (size - cell_len(cell) + 2) for cell, size in zip(leading, widths, strict=False))
        yield start + _wrapped(last, cell_len(start) + 2, width)


def _wrapped(text: str, indent: int, width: int | None) -> str:
    if width is None or width - indent < 30:
        return text
    # Ids and image names stay whole, so that they can be copied.
    lines = textwrap.wrap(text, width - indent, break_long_words=False, break_on_hyphens=False)
    return ("\n" + " " * indent).join(lines)
