"""The routes of the pages and the API."""

import csv
import functools
import io
import mimetypes
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from listener.analysis.pages.paging import NotFoundError
from listener.analysis.pages.search import Found
from listener.model.errors import AlloclogError, UsageError
from listener.pipeline.tracebacks import whereabouts
from listener.store.queries import NoHistoryError, Readers, TooSlowError
from listener.store.schema.rights import WithheldError
from listener.web import forms, openapi, parameters
from listener.web.charts import causes_css
from listener.web.guard import HEADERS, Guard, refuse
from listener.web.links import link
from listener.web.pages import Pages
from listener.web.questions import QUESTIONS, Asker, Question, require_cluster, whole_usage
from listener.web.server import PROBES, probes
from listener.wording.values import csv_cell

T = TypeVar("T")

_STATUSES = ((UsageError, 400), (WithheldError, 403), (NotFoundError, 404), (TooSlowError, 504), (AlloclogError, 503))
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Site:
    def __init__(self, readers: Readers, guard: Guard) -> None:
        self._readers, self._guard = readers, guard
        self._pages = Pages()

    def application(self) -> web.Application:
        application = probes(self._troubles)
        application.middlewares.append(self._guarded)
        add = application.router.add_get
        for question in QUESTIONS:
            add(f"{openapi.PREFIX}/{question.name}", _bound(self._json, question))
            if question.template:
                add("/" if question.name == "overview" else f"/{question.name}", _bound(self._page, question))
        add("/usage.csv", self._csv)
        add(f"{openapi.PREFIX}/openapi.json", _fixed(_encode(openapi.description()), "application/json"))
        add("/static/causes.css", _fixed(causes_css().encode(), "text/css"))
        for file in files(__package__).joinpath("static").iterdir():
            add(f"/static/{file.name}", _fixed(file.read_bytes(), mimetypes.types_map["." + file.name.split(".")[-1]]))
        return application

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in PROBES:
            return await handler(request)
        if (refusal := self._guard.refusal(request)) is not None:
            return refusal
        try:
            response = await handler(request)
        except web.HTTPNotFound:
            response = self._problem(request, 404, "there is nothing at this address")
        except web.HTTPMethodNotAllowed:
            response = self._problem(request, 405, "this server only reads: use GET")
            response.headers["Allow"] = "GET, HEAD"
        except AlloclogError as error:
            status = next(status for kind, status in _STATUSES if isinstance(error, kind))
            response = self._problem(request, status, str(error))
        except Exception as error:
            structlog.get_logger().error(f"a request failed unexpectedly ({whereabouts(error)})")
            response = self._problem(request, 500, "this failed unexpectedly; the server's log says where")
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _problem(self, request: web.Request, status: int, message: str) -> web.Response:
        if request.path.startswith("/api/"):
            return refuse(request, status, message)
        return self._pages.problem(request, status, message)

    async def _troubles(self) -> list[str]:
        try:
            async with self._readers.lend() as connection:
                await Asker(connection).clusters()
        except NoHistoryError:
            return []
        except AlloclogError:
            return ["the database is away"]
        return []

    async def _ask(
        self, answer: Callable[[Asker, Any], Awaitable[T]], asked: parameters.Nothing
    ) -> tuple[T, list[str]]:
        async with self._readers.lend() as connection:
            asker = Asker(connection)
            require_cluster(asked, clusters := await asker.clusters())
            return await asker.ask(answer, asked), clusters

    async def _json(self, question: Question, request: web.Request) -> web.Response:
        answer, _ = await self._ask(question.answer, parameters.read(request, question.takes, strict=True))
        return web.Response(body=_encode(answer), content_type="application/json")

    async def _page(self, question: Question, request: web.Request) -> web.Response:
        if question.takes is parameters.Search and not request.query.get("q", "").strip():
            return _redirect(link("allocations"))
        asked = parameters.read(request, question.takes, strict=False)
        if forms.MARK in request.query:
            return _redirect(forms.address(question.name, request.query.items()))
        try:
            answer, clusters = await self._ask(question.answer, asked)
        except NoHistoryError as error:
            return self._pages.render(request, "welcome", message=str(error))
        if not clusters:
            return self._pages.render(request, "welcome", message=None)
        # A name may look like a label, and comes first.
        if isinstance(answer, Found) and answer.is_empty and (labels := forms.labels(request.query["q"])):
            return _redirect(link("allocations", label=labels))
        return self._pages.answer(request, question, asked, answer, clusters)

    async def _csv(self, request: web.Request) -> web.Response:
        table, _ = await self._ask(whole_usage, parameters.read(request, parameters.Usage, strict=False))
        rows = (table.columns, *table.rows)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(csv_cell, row) for row in rows)
        headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return web.Response(text=text.getvalue(), content_type="text/csv", headers=headers)


def _redirect(address: str) -> web.Response:
    return web.Response(status=303, headers={"Location": address})


def _bound(show: Callable[..., object], question: Question) -> Handler:
    return functools.partial(show, question)  # type: ignore[return-value]


def _fixed(body: bytes, kind: str) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, headers={"Cache-Control": "private, max-age=300"})

    return handle
