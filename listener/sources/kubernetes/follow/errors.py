"""What can go wrong in speaking to a cluster, named by what to do next. Each text is one line with no secret."""


class ClusterError(OSError):
    """Report it and try again. It is distinct from the feed's own OSErrors, which must pass."""

    def __init__(self, text: str, *, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(text)
        self.status = status
        self.retry_after = retry_after


class UnavailableError(ClusterError):
    """Forbidden or absent: try again at leisure."""


class ExpiredError(ClusterError):
    """The server's history does not reach back that far: list again."""

    oldest: int = 0
    """The version from which the server would watch, if it says."""


class UnreadableAnswerError(ClusterError):
    """Too large, or not JSON: ask for less."""
