"""Schedulers send a node again when nothing in it has changed that is worth a revision."""


class LastDigests:
    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}

    def repeats(self, object_id: str, digest: bytes) -> bool:
        known, self._digests[object_id] = self._digests.get(object_id), digest
        return known == digest

    def forget(self, object_id: str) -> None:
        self._digests.pop(object_id, None)
