"""How payloads and dossiers lie in the database: a format byte, then a zstd frame."""

import zstandard

from listener.model.errors import AlloclogError

FORMAT = b"\1"

_compressor = zstandard.ZstdCompressor(level=1)
_decompressor = zstandard.ZstdDecompressor()


def pack(data: bytes) -> bytes:
    return FORMAT + _compressor.compress(data)


def unpack(stored: bytes) -> bytes:
    if stored[:1] != FORMAT:
        raise AlloclogError(f"a stored payload has format {stored[0]}, which needs a newer alloclog")
    return _decompressor.decompress(stored[1:])
