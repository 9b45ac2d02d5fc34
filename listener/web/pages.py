"""Answers as HTML."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import jinja2
import msgspec
from aiohttp import web
from markupsafe import Markup, escape

from listener import __version__
from listener.analysis.pages import job, node, search
from listener.analysis.postmortem.report import Moment
from listener.analysis.postmortem.verdict import counted
from listener.model.causes import Cause
from listener.model.words import State
from listener.web import charts, forms, parameters
from listener.web.links import around, failure_link, failures_of, leading_to, link
from listener.web.openapi import PREFIX
from listener.web.questions import QUESTIONS, Question
from listener.wording import incidents, phrases, why_facts
from listener.wording.escaping import escaped

_LIMITS = {
    "MOST_ROWS": 300,
    "MOST_TAILS": 20,
    "MOST_SHARES": 20,
    "COUNTED": job.COUNTED,
    "POINTS": job.POINTS,
    "SPANS": node.SPANS,
    "MOST_HITS": search.MOST,
    "RECENT": search.RECENT,
}
_WORDS = {"CAUSES": list(Cause), "FAULTS": [cause for cause in Cause if cause.is_fault], "STATES": list(State)}
_MENU = ("overview", "incidents", "failures", "allocations", "reliability", "usage", "right-sizing", "health")
_SCOPE = ("cluster", "namespace", "cause", "since", "until")
_QUESTIONS = {question.name: question for question in QUESTIONS}
_SAME_START = timedelta(seconds=2)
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
            "ago": _ago,
            "number": _number,
            "amount": _amount,
            "seconds": _seconds,
            "labelled": _labelled,
            "told_once": _told_once,
        }
        templates.filters["by_number"] = _by_number
        templates.filters["counted"] = lambda count, noun: counted(count, noun).replace(str(count), _number(count), 1)
        templates.globals |= {
            **_LIMITS,
            "link": link,
            "around": around,
            "leading_to": leading_to,
            "forms": forms,
            "contrasted": phrases.contrasted,
            "failure_link": failure_link,
            "failures_of": failures_of,
            "charts": charts,
            "facts": why_facts.facts,
            "incidents": incidents,
        }
        templates.globals |= {**_WORDS, "version": __version__}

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
            menu=_menu(given if question.name in _MENU else {}),
            # A changed filter starts again from the first page.
            here=functools.partial(link, question.name, **given | {"cursor": None}),
            json=link(f"{PREFIX[1:]}/{question.name}", **given),
        )

    def problem(self, request: web.Request, status: int, message: str) -> web.Response:
        """What was asked of a page that has filters comes back as a form, to be mended."""
        question = _QUESTIONS.get(request.path[1:] or "overview")
        typed = []
        if question and status in (400, 404, 504) and issubclass(question.takes, parameters.During):
            names = [name for name in question.takes.__struct_fields__ if name not in ("cursor", "since", "until")]
            typed = [(name, text) for name in names for text in request.query.getall(name, ()) if text]
            typed += [(name, request.query.get(name, "")) for name in ("since", "until")]
        if forms.MARK not in request.query:
            typed = [(name, forms.shown_until(text) or "" if name == "until" else text) for name, text in typed]
        typed = [(name, text.encode(errors="replace").decode()) for name, text in typed]
        sought = next(filter(None, map(request.query.get, ("id", "name", "job"))), None)
        action = link(question.name) if question else None
        return self.render(
            request, "problem", status=status, message=message, sought=sought, typed=typed, action=action
        )

    def render(self, request: web.Request, template: str, *, status: int = 200, **values: Any) -> web.Response:
        root = "../" * (request.rel_url.raw_path.count("/") - 1)
        values = {"page": None, "json": None, "it": None, "menu": _menu({}), "root": root} | values
        text = self._templates.get_template(f"{template}.html").render(status=status, **values)
        return web.Response(status=status, text=text, content_type="text/html")


def _menu(given: Mapping[str, object]) -> dict[str, str]:
    """Each page gets as much of the present scope as it can show."""
    takes = {page: _QUESTIONS[page].takes.__struct_fields__ for page in _MENU}
    return {page: link(page, **{name: given.get(name) for name in _SCOPE if name in takes[page]}) for page in _MENU}


def _labelled(rows: Markup, headings: Sequence[str]) -> Markup:
    """Each figure gets its column's heading, which a phone shows beside it. All text in the rows is escaped."""

    def label(row: re.Match[str]) -> str:
        start, *cells = re.split(r"(?=<t[dh][ >])", row[0])
        for n, heading in enumerate(headings[: len(cells)]):
            if heading.startswith((">", ":")):
                cells[n] = f'{cells[n][:3]} data-label="{escape(heading[1:])}"{cells[n][3:]}'
        return start + "".join(cells)

    return Markup(re.sub(r"<tr[ >].*?</tr>", label, str(rows), flags=re.DOTALL))


def _told_once(timeline: Sequence[Moment]) -> list[Moment]:
    """A run's start is in the timeline from the run, and often from the scheduler's event too. The first stays."""
    kept: list[Moment] = []
    starts: dict[str | None, Moment] = {}
    for moment in timeline:
        if moment.source == "task" and moment.type == "Started":
            twin = starts.pop(moment.name, None)
            if twin and twin.at and moment.at and moment.at - twin.at <= _SAME_START and twin.message != moment.message:
                twin.message = "; ".join(filter(None, (twin.message, moment.message)))
                twin.routine &= moment.routine
                continue
            starts[moment.name] = moment = msgspec.structs.replace(moment)
        elif moment.source == "task" and moment.type == "Exited":
            starts.pop(moment.name, None)
        kept.append(moment)
    return kept


def _seconds(value: float | None) -> str:
    start = datetime.now(UTC)
    return "" if value is None else phrases.duration(start, start + timedelta(seconds=value)) or ""


def _by_number(groups: Iterable[tuple[str, object]]) -> list[tuple[str, object]]:
    """So that gpu-2 comes before gpu-10."""
    return sorted(groups, key=lambda group: re.sub(r"\d+", lambda digits: digits[0].zfill(20), group[0]))


def _clock(at: datetime | None) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}" if at else ""


def _ago(at: datetime) -> str:
    minutes = (datetime.now(UTC) - at) // timedelta(minutes=1)
    return f"{minutes} min ago" if minutes > 0 else "just now"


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
