"""Tells from its beginning what a file is."""

import re

from listener.files.window import SPAN, Window
from listener.streams.decoding import UnreadableError

_ARCHIVES = {
    rb"PK\x03\x04": "a zip archive",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive",
    rb"\xfd7zXZ\x00": "compressed with xz",
    rb"BZh[1-9]1AY&SY": "compressed with bzip2",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd": "compressed twice",
}
_FOR_PEOPLE = {
    r"Name: {2,}\S": "the output of `kubectl describe`; save `kubectl get -o json` instead",
    r"(NAME|NAMESPACE|LAST SEEN|EVENT) {2,}[A-Z]": "a table from `kubectl get`; add `-o json`",
    r"ID {2,}[=A-Z]": "a table from `nomad`; add `-json`",
    r'(job|variable|locals|resource)( "[^"\n]*")* \{': "HCL; save `nomad job inspect` instead",
    r"<[!?A-Za-z]": "HTML or XML, perhaps a login or error page",
}
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a]")
_PREAMBLE = re.compile(r"(?:\s+|#.*)*+")
_YAML_START = re.compile(r"---\s|%YAML |\{\s*[A-Za-z]\w*: ")
# No line of block YAML starts with a bracket, so this is JSON after a cut, a warning or HTTP headers.
_JSON_LINE = re.compile(r'^\x1e?(?:\{\s*["}]|\[\s*[{\]])', re.MULTILINE)
# Enough to see past the remains of a large first line.
_LOOK = 4 * SPAN


def refuse_archive(head: bytes) -> None:
    for magic, what in _ARCHIVES.items():
        if re.match(magic, head):
            raise UnreadableError(f"is {what}; unpack it first")


def is_json(window: Window) -> bool:
    """Otherwise it may be YAML. Raises for what is plainly neither."""
    window.fill(_LOOK)
    text = window.text
    preamble = _PREAMBLE.match(text)
    start = preamble.end() if preamble else 0
    if start == len(text) and window.ended:
        raise UnreadableError("is empty")
    if _BINARY.search(text[:1024].partition("\n")[0]):
        raise UnreadableError("is binary, not JSON or YAML")
    if _YAML_START.match(text, start):
        return False
    for pattern, what in _FOR_PEOPLE.items():
        if re.compile(pattern).match(text, start):
            raise UnreadableError(f"is {what}")
    return text.startswith(("{", "["), start) or _JSON_LINE.search(text) is not None
