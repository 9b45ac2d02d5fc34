"""Replaces secrets with keyed fingerprints, so that a change shows while the value does not.

`masker` holds the rules for a payload's fields. The other modules find secrets in free text, and know no key.
"""

from listener.streams.masks.masker import Masker, MaskSettings, apply, blanked
from listener.streams.masks.words import looks_secret

__all__ = ["MaskSettings", "Masker", "apply", "blanked", "looks_secret"]
