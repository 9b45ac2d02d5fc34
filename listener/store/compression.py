"""How payloads and dossiers lie in the database: a format byte, then a zstd frame.

In format 2, which only payloads have, the digest of a dictionary comes between the two.
"""

import hashlib
from collections.abc import Sequence

import zstandard

from listener.model.errors import AlloclogError

_PLAIN, _WITH_DICTIONARY = b"\1", b"\2"
_DIGEST_BYTES = 8
HEADER_BYTES = 1 + _DIGEST_BYTES
# A dictionary of 110 KiB packs no better, and a level above 3 takes three times as long.
_DICTIONARY_BYTES = 32 * 2**10
_LEVEL = 3

# A dossier is as small at this level as at 1, in half the time.
_compressor = zstandard.ZstdCompressor(level=-1)
_decompressor = zstandard.ZstdDecompressor()


class Dictionary:
    """What a cluster's payloads have in common, so that each need hold only the rest."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.digest = hashlib.sha256(content).digest()[:_DIGEST_BYTES]
        self._prefix = _WITH_DICTIONARY + self.digest
        shared = zstandard.ZstdCompressionDict(content)
        self._compress = zstandard.ZstdCompressor(level=_LEVEL, dict_data=shared, write_dict_id=False).compress
        self._decompress = zstandard.ZstdDecompressor(dict_data=shared).decompress

    @classmethod
    def trained_on(cls, samples: Sequence[bytes]) -> "Dictionary | None":
        """None if the samples are too few or too unlike."""
        try:
            trained = zstandard.train_dictionary(
                _DICTIONARY_BYTES, list(samples), k=1000, d=8, f=18, accel=2, steps=1, level=_LEVEL
            )
        except zstandard.ZstdError:
            return None
        return cls(trained.as_bytes())

    def pack(self, data: bytes) -> bytes:
        return self._prefix + self._compress(data)

    def unpack(self, stored: bytes) -> bytes:
        return self._decompress(stored[len(self._prefix) :])


def dictionary_of(stored: bytes) -> bytes | None:
    """The digest of the one that it takes to unpack this."""
    return stored[1:HEADER_BYTES] if stored[:1] == _WITH_DICTIONARY else None


def pack(data: bytes) -> bytes:
    return _PLAIN + _compressor.compress(data)


def unpack(stored: bytes) -> bytes:
    if stored[:1] != _PLAIN:
        raise AlloclogError(f"a stored payload has format {stored[0]}, which needs a newer alloclog")
    return _decompressor.decompress(stored[1:])
