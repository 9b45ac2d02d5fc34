"""The little that `why` and `history` must know of each scheduler."""

from listener.analysis.dialects.base import Dialect, Json
from listener.analysis.dialects.kubernetes import Kubernetes
from listener.analysis.dialects.nomad import Nomad

__all__ = ["Dialect", "Json", "dialect_of", "gloss_of"]

_DIALECTS = {"nomad": Nomad(), "kubernetes": Kubernetes()}


def dialect_of(scheduler: str | None, document: Json) -> Dialect:
    """Only an allocation names its scheduler. Of anything else, its document has to tell."""
    recognised = (dialect for dialect in _DIALECTS.values() if dialect.recognises(document))
    return _DIALECTS.get(scheduler or "") or next(recognised, Dialect())


def gloss_of(message: str) -> str | None:
    """Any scheduler's, since work without an allocation names none."""
    glosses = (gloss for dialect in _DIALECTS.values() for words, gloss in dialect.glosses.items() if words in message)
    return next(glosses, None)
