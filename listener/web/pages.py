"""Answers as HTML."""

import functools
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import jinja2
import msgspec
from aiohttp import web
from markupsafe import Markup

from listener import __version__
from listener.analysis.pages.job import COUNTED
from listener.analysis.postmortem.verdict import counted
from listener.model.causes import Cause
from listener.model.words import State
from listener.web import charts, parameters
from listener.web.links import around, failure_link, failures_of, link
from listener.web.openapi import PREFIX
from listener.web.questions import Question
from listener.wording import incidents, phrases, why_facts
from listener.wording.escaping import escaped

_LIMITS = {"MOST_ROWS": 300, "MOST_TAILS": 20, "MOST_SHARES": 20, "COUNTED": COUNTED}
_WORDS = {"CAUSES": list(Cause), "FAULTS": [cause for cause in Cause if cause.is_fault], "STATES": list(State)}
_MENU = ("overview", "incidents", "failures", "allocations", "usage")
_SCOPE = ("cluster", "namespace", "since", "until")
_UNITS = {"mhz": "MHz", "count": ""}

_PHRASES = (
    phrases.describe,
    phrases.duration,
    phrases.field_of,
    phrases.log_lines,
    phrases.one_line,
    phrases.short_id,
    phrases.shortened,
)


class Pages:
    def __init__(self) -> None:
        def as_text(value: object) -> object:
            """Control characters are spelled out, so that a cluster's text can't reorder what is around it."""
            if isinstance(value, str) and not isinstance(value, Markup):
                return escaped(value.replace("\n", " "))
            return "" if value is None else value

        self._templates = templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            auto_reload=False,
            undefined=jinja2.StrictUndefined,
            finalize=as_text,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters |= {
            **{phrase.__name__: phrase for phrase in _PHRASES},
            "value": phrases.value_of,
            "clock": _clock,
            "number": _number,
            "amount": _amount,
        }
        templates.filters["by_number"] = _by_number
        templates.filters["counted"] = lambda count, noun: counted(count, noun).replace(str(count), _number(count), 1)
        templates.globals |= {
            **_LIMITS,
            "link": link,
            "around": around,
            "failure_link": failure_link,
            "failures_of": failures_of,
            "charts": charts,
            "facts": why_facts.facts,
            "incidents": incidents,
        }
        templates.globals |= {**_WORDS, "MENU": _MENU, "version": __version__}

    def answer(
        self,
        request: web.Request,
        question: Question,
        asked: parameters.Nothing,
        answer: msgspec.Struct,
        clusters: Sequence[str],
    ) -> web.Response:
        given = {name: value for name, value in msgspec.structs.asdict(asked).items() if name in request.query}
        return self.render(
            request,
            question.template or "",
            page=question.name,
            asked=asked,
            it=answer,
            clusters=clusters,
            given=given,
            kept={name: given.get(name) for name in _SCOPE if question.name in _MENU},
            # A changed filter starts again from the first page.
            here=functools.partial(link, question.name, **given | {"cursor": None}),
            json=link(f"{PREFIX[1:]}/{question.name}", **given),
        )

    def render(self, request: web.Request, template: str, *, status: int = 200, **values: Any) -> web.Response:
        root = "../" * (request.rel_url.raw_path.count("/") - 1)
        values = {"page": None, "json": None, "kept": {}, "root": root} | values
        text = self._templates.get_template(f"{template}.html").render(status=status, **values)
        return web.Response(status=status, text=text, content_type="text/html")


def _by_number(groups: Iterable[tuple[str, object]]) -> list[tuple[str, object]]:
    """So that gpu-2 comes before gpu-10."""
    return sorted(groups, key=lambda group: re.sub(r"\d+", lambda digits: digits[0].zfill(20), group[0]))


def _clock(at: datetime | None) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}" if at else ""


def _number(value: float | Decimal | None) -> str:
    """Three digits that matter, or all of a whole part."""
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(float(value)) >= 100 else format(Decimal(f"{float(value):.3g}"), "f")


def _amount(value: float | Decimal | None, unit: str | None) -> str:
    if value is None:
        return ""
    if unit == "bytes":
        power = min(max(int(value).bit_length() - 1, 0) // 10, 5)
        return f"{_number(value / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"
    word = "core" if (value, unit) == (1, "cores") else _UNITS.get(unit or "", unit or "")
    return f"{_number(value)} {word}".strip()
