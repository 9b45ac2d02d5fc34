"""What a page or the API takes from its URL."""

import re
from typing import Annotated, Literal, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from listener.model.causes import Cause
from listener.model.errors import UsageError
from listener.model.words import State

_LONGEST = 2000
_MOST = 1000
_EXPECTED = {
    "cause": f"one of {', '.join(Cause)}",
    "state": f"one of {', '.join(State)}",
    "limit": f"a number from 1 to {_MOST}",
    "blame": "workload, setup, platform or unknown",
    **dict.fromkeys(("thorough", "exact", "compare"), "true or false"),
    **dict.fromkeys(("before", "after"), "a revision's number, from 1"),
}
_TIMES = "RFC 3339, a date, or a span before now such as 2h or 7d. UTC unless it names a zone."

Cluster = Annotated[str, Meta(description="The name that the cluster is recorded under.")]
Only = Annotated[str | None, Meta(description="Only those that have this value.")]
Namespace = Annotated[str | None, Meta(description="Left out only for a job that has none.")]
Since = Annotated[str | None, Meta(description=f"The period's start: {_TIMES}")]
Until = Annotated[str | None, Meta(description=f"The period's end: {_TIMES}")]
Cursor = Annotated[str | None, Meta(description="The `next` of the page before, with the other parameters unchanged.")]
Limit = Annotated[int, Meta(ge=1, le=_MOST, description="At most so many items.")]
Failure = Annotated[str | None, Meta(description="The id of one of its failures, to show beside the verdict.")]
Number = Annotated[Annotated[int, Meta(ge=1)] | None, Meta(description="A revision to compare; give both or neither.")]


class Nothing(Struct, kw_only=True):
    pass


class During(Nothing, kw_only=True):
    since: Since = None
    until: Until = None


class Paged(During, kw_only=True):
    cursor: Cursor = None
    limit: Limit = 50


class Overview(During, kw_only=True):
    cluster: Only = None
    namespace: Only = None
    cause: Cause | None = None


class Filtered(Paged, kw_only=True):
    cluster: Only = None
    namespace: Only = None
    job: Only = None
    node: Only = None
    cause: Cause | None = None


class Failures(Filtered, kw_only=True):
    signature: Only = None
    blame: Literal["workload", "setup", "platform", "unknown"] | None = None


class Allocations(Filtered, kw_only=True):
    state: State | None = None
    label: Annotated[list[str], Meta(description="KEY=VALUE, or KEY for any value. All must match.")] = []
    thorough: Annotated[bool, Meta(description="Search and count to the end, however long that takes.")] = False
    step: Only = None
    exact: Annotated[
        bool, Meta(description="`failed` is only that state, and no `cause` means that they have none.")
    ] = False


class Sizing(Paged, kw_only=True):
    cluster: Only = None
    namespace: Only = None
    job: Only = None


class Reliability(Sizing, kw_only=True):
    compare: Annotated[bool, Meta(description="Say what got worse since the period before.")] = False


class Gaps(Paged, kw_only=True):
    cluster: Only = None


class Rejects(Nothing, kw_only=True):
    cluster: Only = None
    cursor: Cursor = None
    limit: Limit = 50


class Search(Nothing, kw_only=True):
    q: Annotated[str, Meta(description="A part of a name or of an error, or the start of an id.")]


class Node(Paged, kw_only=True):
    cluster: Cluster
    name: str
    state: State | None = None
    cause: Cause | None = None


class Job(Node, kw_only=True):
    namespace: Namespace = None


class One(Nothing, kw_only=True):
    cluster: Cluster
    id: str


class Work(One, kw_only=True):
    failure: Failure = None


class Why(Nothing, kw_only=True):
    cluster: Cluster
    namespace: Namespace = None
    job: str
    failure: Failure = None


class Revisions(One, kw_only=True):
    before: Number = None
    after: Number = None
    cursor: Cursor = None
    limit: Limit = 50


class Usage(Paged, kw_only=True):
    cluster: Only = None
    namespace: Only = None
    by: Annotated[str, Meta(description="cluster, namespace, job, step, role, node, state or label:KEY.")] = "namespace"


Parameters = TypeVar("Parameters", bound=Nothing)


def read(request: web.Request, kind: type[Parameters], *, strict: bool) -> Parameters:
    """An empty value is none, as a form sends it. Links gather parameters of other sites, so only the API is strict."""
    given: dict[str, object] = {}
    for name in request.query:
        values = [value for text in request.query.getall(name) if (value := _as_meant(name, text))]
        if name not in kind.__struct_fields__:
            if strict:
                known = ", ".join(kind.__struct_fields__)
                raise UsageError(f"there is no parameter {name!r}" + (f"; choose from {known}" if known else ""))
        elif any(len(value) > _LONGEST or re.search("[\0\ud800-\udfff]", value) for value in values):
            raise UsageError(f"`{name}` must be text of at most {_LONGEST} characters")
        elif len(values) > 1 and name != "label":
            raise UsageError(f"`{name}` may be given only once")
        elif values:
            given[name] = values if name == "label" else values[0]
    for field in msgspec.structs.fields(kind):
        if field.name in given:
            try:
                given[field.name] = msgspec.convert(given[field.name], field.type, strict=False)
            except msgspec.ValidationError:
                raise UsageError(f"`{field.name}` must be {_EXPECTED[field.name]}") from None
        elif field.required:
            raise UsageError(f"give `{field.name}`")
    return kind(**given)


def _as_meant(name: str, text: str) -> str:
    if name in ("since", "until"):
        # The + of a zone, pasted into a URL as it is, arrives as a space.
        return re.sub(r"(T\d\d:[\d:.]+) (\d\d(:?\d\d)?)$", r"\1+\2", text.strip())
    return text.strip() if name in ("q", "label") else text
