"""Lists, one page at a time."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from listener.sources.kubernetes.api import JSON, METADATA_ONLY, Api, Query
from listener.sources.kubernetes.problems import ClusterError
from listener.streams.decoding import Document, mapping


def version_of(item: object) -> str:
    version = mapping(mapping(item).get("metadata")).get("resourceVersion")
    return version if isinstance(version, str) else ""


def exactly(version: str | int) -> Query:
    return {"resourceVersion": version, "resourceVersionMatch": "Exact"}


@dataclass(frozen=True)
class Page:
    version: str
    items: list[Any]
    token: str
    """Asks for the next page of the same snapshot; empty on the last."""
    remaining: int | None

    @classmethod
    def of(cls, document: Document) -> "Page":
        metadata, items = mapping(document.get("metadata")), document.get("items") or []
        if not version_of(document) or not isinstance(items, list):
            raise ClusterError("the server's answer is not a Kubernetes list")
        token, remaining = str(metadata.get("continue") or ""), metadata.get("remainingItemCount")
        return cls(
            version_of(document), items, token, (remaining if isinstance(remaining, int) else None) if token else 0
        )


async def fetch(api: Api, path: str, query: Query, *, whole: bool = True) -> Page:
    return Page.of(await api.get(path, query, accept=JSON if whole else METADATA_ONLY, slow=True))


async def current_version(api: Api, path: str) -> str:
    """A list that names no version is as fresh as etcd, however far the answering server's cache lags."""
    return Page.of(await api.get(path, {"limit": 1}, accept=METADATA_ONLY)).version


async def versions_at(api: Api, path: str, version: int) -> AsyncIterator[str]:
    """The version that each object had at a past moment."""
    query = exactly(version)
    while query:
        page = await fetch(api, path, {"limit": api.timing.page_size, **query}, whole=False)
        for item in page.items:
            yield version_of(item)
        query = {"continue": page.token} if page.token else {}
