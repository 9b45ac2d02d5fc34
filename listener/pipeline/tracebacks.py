"""What may be said of an unexpected error."""

import traceback
from pathlib import Path

from listener.streams.tasks import leaf

_PACKAGE = Path(__file__).parents[1]


def whereabouts(error: BaseException) -> str:
    """Its type and the line of alloclog that met it. Never its text, which can quote what a cluster sent, unmasked."""
    error = leaf(error)
    places = traceback.extract_tb(error.__traceback__)
    places[:] = [place for place in places if Path(place.filename).is_relative_to(_PACKAGE)] or places
    return type(error).__name__ + "".join(f" at {Path(place.filename).name}:{place.lineno}" for place in places[-1:])
