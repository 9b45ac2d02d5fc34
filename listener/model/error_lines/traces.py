"""Finds the line of each stack trace that says what went wrong. Runtimes differ in where they put it.

That line gets the sign `root`, with `caught` if the program logged the trace itself, or `ignored` if the runtime did.
Other exceptions of the trace become a `wrapper`, and quoted source becomes a `frame`.
"""

from listener.model.error_lines.finding import Line
from listener.model.error_lines.patterns import pattern

_RAISED = frozenset({"exception", "error", "cause", "panic"})
_ANNOUNCES_A_TRACE = frozenset({"error_level", "warning", "info"})
_GROUP_MARGIN = pattern(r" *[|+] ")
_PYTHON_NAME = pattern(r"[A-Za-z_][\w.<>]*(?:: |:?$)")
_PYTHON_CHAIN = ("During handling of the above", "The above exception was")
_PYTHON_SURVIVES = ("Exception in thread", "Exception occurred during", "Task exception was never", "future: <")
_CLASS_NAME = pattern(r"(?:[a-z]\w*\.){2,}[A-Z][\w$]*(?::|$)")
_LONGEST_MESSAGE = 6
"""So many lines may lie between an exception and its first frame."""


def mark_traces(lines: list[Line]) -> None:
    if any('File "' in line.text for line in lines):
        _mark_python(lines)
    _mark_error_first(lines)
    _mark_announced(lines)


def _demote(line: Line) -> None:
    line.signs -= {"root", "announced"}
    line.signs.add("wrapper")


def _fate(before: Line | None) -> set[str]:
    """What became of an exception, by the line before its trace."""
    if before is None:
        return set()
    if before.message.startswith(("Exception ignored", "Error in atexit")):
        before.signs.add("ignored")
        return {"ignored"}
    if before.message.startswith(_PYTHON_SURVIVES) or "error_level" in before.signs:
        return {"caught"} | (before.signs & {"retry_word", "closing_word"})
    if not before.signs.isdisjoint(_ANNOUNCES_A_TRACE) and before.signs & {"retry_word", "complaint"}:
        return {"caught"} | (before.signs & {"retry_word"})
    return set()


def _mark_python(lines: list[Line]) -> None:
    """The error follows the frames. Of a chain the last counts, and of a group the first member."""
    root: Line | None = None
    fate: set[str] = set()
    in_frames = has_member = False
    for number, line in enumerate(lines):
        margin = _GROUP_MARGIN.match(line.text) if root or "Exception Group" in line.text else None
        text = line.text[margin.end() :] if margin else line.message if "logged" in line.signs else line.text
        if text.startswith(("Traceback (most recent", "Exception Group Traceback")):
            before = lines[number - 1] if number else None
            if root and before and any(words in before.text for words in _PYTHON_CHAIN):
                _demote(root)
                has_member = False
            elif not margin or (text.startswith("Exception Group") and line.message[0] == "+"):
                root, fate, has_member = line, _fate(before), False
            in_frames = True
            line.signs = {"frame"}
        elif text.lstrip().startswith('File "') and ", line " in text:
            in_frames = True
            line.signs = {"frame"}
        elif in_frames and (text.startswith(" ") or ("logged" in line.signs and "exception" not in line.signs)):
            in_frames = "logged" not in line.signs or lines[number - 1].message.startswith(("File ", "Traceback"))
            if in_frames:
                line.signs = {"frame"}
        elif in_frames or (margin and root and "sub-exception" in root.text):
            in_frames = False
            if not _PYTHON_NAME.match(text):
                continue
            if margin:
                line.shown = line.message = text
                if has_member:
                    line.signs = {"exception", "wrapper"}
                    continue
                if root:
                    _demote(root)
                has_member = "sub-exception" not in text
            line.signs = (line.signs - {"info", "pointer", "warning", "retry_word", "closing_word"}) | fate
            line.signs |= {"root", "exception", "after_frames"}
            root = line


def _mark_error_first(lines: list[Line]) -> None:
    """The JVM, Node, .NET, Go and most others print the error, then its frames, and then its causes."""
    root: Line | None = None
    for number, line in enumerate(lines):
        signs = line.signs
        if "after_frames" in signs or "frame" in signs:
            continue
        if line.message.startswith("Suppressed: ") or (line.text.startswith("\t") and signs & {"cause", "panic"}):
            line.signs = {"frame"}
        elif "cause" in signs:
            if root:
                signs |= root.signs & {"caught", "retry_word"}
                _demote(root)
            signs.add("root")
            root = line
        elif "panic" in signs or (
            (not signs.isdisjoint(_RAISED) or ("." in line.message and _CLASS_NAME.match(line.message)))
            and _has_frames(lines, number)
        ):
            signs |= {"root"} | (set() if "panic" in signs else _fate(lines[number - 1] if number else None))
            if not signs.isdisjoint(_ANNOUNCES_A_TRACE):
                signs.add("caught")
            root = line
        elif "logged" in signs:
            root = None


def _has_frames(lines: list[Line], number: int) -> bool:
    for line in lines[number + 1 : number + 1 + _LONGEST_MESSAGE]:
        if "frame" in line.signs:
            return not line.message.startswith(("Traceback", 'File "', *_PYTHON_CHAIN))
        if "logged" in line.signs or not line.signs.isdisjoint(_RAISED):
            return "cause" in line.signs
    return False


def _mark_announced(lines: list[Line]) -> None:
    """A heading such as Rust's `panicked at src/main.rs:2:5:` leaves it to the next line to say what happened."""
    for number, heading in enumerate(lines[:-1]):
        if "heading" not in heading.signs or not heading.signs.isdisjoint(("frame", "warning", "info")):
            continue
        said = number + 1
        if heading.message == "Caused by:":
            # Rust's anyhow lists the causes, the deepest last.
            while said + 1 < len(lines) and lines[said + 1].message.startswith(f"{said - number}: "):
                said += 1
            lines[said].signs = (lines[said].signs - {"frame"}) | {"root"}
            if number:
                _demote(lines[number - 1])
        if lines[said].signs.isdisjoint(("frame", "logged")):
            lines[said].signs |= {"announced"} | (heading.signs & {"root", "caught", "diagnostic", "fatal_level"})
            _demote(heading)
