"""Standard error and standard input."""

import sys

from listener.wording.escaping import escaped


def say(message: str) -> None:
    """To standard error, where all but results goes."""
    print(escaped(message), file=sys.stderr)
