"""Tries once what following needs, and says what to fix."""

from collections.abc import Awaitable, Sequence

from listener.sources.nomad.follow import logs, tables
from listener.sources.nomad.follow.api import Api, DeniedError, NomadError
from listener.sources.nomad.follow.subscription import subscribe
from listener.streams.decoding import mapping, mappings
from listener.streams.feed import Finding, LogRequest


async def check_address(api: Api) -> Finding:
    return await _finding("address", _leader(api))


async def check_access(api: Api, scopes: Sequence[str]) -> list[Finding]:
    token = await _finding("token", _token(api, scopes[0]))
    if not token.ok:
        return [token]
    return [
        token,
        await _finding("stream", _stream(api, scopes)),
        await _finding("listing", _listing(api, scopes)),
        await _finding("logs", _logs(api, scopes)),
    ]


async def _finding(subject: str, attempt: Awaitable[str]) -> Finding:
    try:
        return Finding(subject, True, await attempt)
    except NomadError as error:
        return Finding(subject, False, str(error))


async def _leader(api: Api) -> str:
    leader = (await api.get("/v1/status/leader", needs="nothing")).body
    if not isinstance(leader, str):
        raise NomadError(f"{api.shown} does not answer like Nomad")
    if not leader:
        raise NomadError(f"{api.shown} has no cluster leader")
    return f"{api.shown} answers, and its cluster has a leader"


async def _token(api: Api, scope: str) -> str:
    await tables.NODES.page(api, scope, [("per_page", 1)])
    return "accepted" if api.has_token else "none is set, and none is needed to read nodes"


async def _stream(api: Api, scopes: Sequence[str]) -> str:
    for scope in scopes:
        async with subscribe(api, scope, 0):
            pass
    return "events of " + ("all namespaces" if tables.ALL in scopes else ", ".join(scopes))


async def _listing(api: Api, scopes: Sequence[str]) -> str:
    existing = tables.names(await tables.namespaces(api))
    for namespace in (existing or scopes) if tables.ALL in scopes else scopes:
        await tables.indexes(api, namespace)
    if missing := [scope for scope in scopes if scope != tables.ALL and scope not in existing]:
        raise NomadError(f"there is no namespace {missing[0]!r}: check `namespaces`")
    return "jobs, nodes, evaluations, deployments and allocations"


async def _logs(api: Api, scopes: Sequence[str]) -> str:
    """Nomad looks for the allocation before it looks at the token, so only a real one tells."""
    tried = None
    for scope in scopes:
        page = await tables.ALLOCATIONS.page(api, scope, [("per_page", 1), ("reverse", "true")])
        for stub in mappings(page.body):
            tried, task = str(stub.get("ID")), next(iter(mapping(stub.get("TaskStates"))), "none")
            try:
                await logs.tail(api, LogRequest(tried, "", str(stub.get("Namespace")), task, "", 1), "stderr")
            except DeniedError:
                raise
            except NomadError as error:
                return f"not refused, but the node of allocation {tried} did not serve them: {error}"
    return f"allowed, tried on allocation {tried}" if tried else "not tried: there is no allocation yet"
