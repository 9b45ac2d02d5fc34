"""Text from a cluster, made harmless for a terminal."""

import re

# C0 and C1 controls, and the marks that reorder or break lines.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """On one line, with control characters spelled out."""
    return UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
