"""What may be said of an unexpected error."""

import traceback
from pathlib import Path

from listener.streams.tasks import leaf


def whereabouts(error: BaseException) -> str:
    """Its type and where it was raised. Never its text, which can quote what a cluster sent, unmasked."""
    error = leaf(error)
    places = traceback.extract_tb(error.__traceback__)
    return type(error).__name__ + "".join(f" at {Path(place.filename).name}:{place.lineno}" for place in places[-1:])
