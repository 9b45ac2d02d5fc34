"""Makes the end of a log fit to be kept."""

import re
from collections.abc import Iterable

from listener.streams.decoding import Document, storable
from listener.streams.masks import Masker

MARGIN = 8 * 2**10
"""Fetched beyond the limit and dropped after masking, so that a secret of several lines is masked or dropped whole."""
TOO_LONG = "[alloclog: the last line is longer than logs.max_bytes, and was left out]\n"

# Progress bars write for hours without a line feed.
_LINE_END = re.compile(rb"\r\n?|\n")


def masked_tail(log: str, limit: int, masker: Masker, specs: Iterable[Document] = ()) -> str:
    """At most `limit` bytes, from the start of a line: no pattern would recognise the second half of a secret."""
    log, specs = storable(log), list(specs)
    masked = masker.log(log, specs).encode()
    # Masks change the length, so the part beyond the limit is measured after masking too.
    margin = log.encode()[:-limit].decode(errors="ignore")
    excess = max(len(masker.log(margin, specs).encode()), len(masked) - limit)
    if excess <= 0:
        return masked.decode()
    line_end = _LINE_END.search(masked, excess - 1)
    return (masked[line_end.end() :].decode() if line_end else "") or TOO_LONG
