"""Patterns that are compiled when first used. Compiling them all would delay every command by a tenth of a second."""

import re
from typing import cast


class _Deferred:
    def __init__(self, source: str, flags: int) -> None:
        self._arguments = (source, flags)

    def __getattr__(self, name: str) -> object:
        method = getattr(re.compile(*self._arguments), name)
        setattr(self, name, method)
        return method


def pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    return cast("re.Pattern[str]", _Deferred(source, flags))
