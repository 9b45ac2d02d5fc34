"""An operator's own rules. They are stored with the cluster, so that all its listeners derive the same rows.

Each field of `ClusterRules` is a topic, with a key of the same name in the config. A process whose config has that key
states it when it starts, and of all statements on a topic the newest holds.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from listener.model.checkpoint import is_future
from listener.model.entries import Statement
from listener.model.times import Micros

FIELD = re.compile(r"\{(?:(label|annotation|owner|owner_uid):([^{}\s]+)|(name))\}")
"""In a template, what stands for a part of the pod's metadata."""

_EXAMPLES = '"{label:KEY}", "{annotation:KEY}", "{owner:KIND}", "{owner_uid:KIND}" or "{name}"'
_Text = Annotated[str, Meta(max_length=1000)]
Templates = _Text | tuple[_Text, ...]
"""Alternatives, of which the first counts whose fields the pod all has."""


class Workflow(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Tells from a pod's metadata which job, run and step it belongs to. docs/workflows.md explains each field."""

    kind: Annotated[str, Meta(pattern=r"^[A-Za-z][\w.-]{0,62}\Z")]
    when: Templates = ()
    run: Templates
    run_without: _Text = ""
    run_id: Templates = ()
    job: Templates = ()
    run_suffix: _Text = ""
    step: Templates = ()
    step_without: _Text = ""
    slot: Templates = ()
    slot_without: _Text = ""
    driver: _Text = ""
    outcome: Literal["steps", "unknown"] = "steps"

    def __post_init__(self) -> None:
        for key in ("when", "job", "run", "run_id", "step", "slot"):
            templates = alternatives(getattr(self, key))
            if key == "run" and not templates:
                raise ValueError(f"{key} needs a template")
            for template in templates:
                if not template or {"{", "}"} & set(FIELD.sub("", template)):
                    raise ValueError(f"{key} is no template such as {_EXAMPLES}")
                if key in ("when", "run", "run_id") and not FIELD.search(template):
                    raise ValueError(f"{key} would be the same for every pod; write a template such as {_EXAMPLES}")
        for key in ("run_without", "run_suffix", "step_without", "slot_without", "driver"):
            try:
                re.compile(getattr(self, key))
            except (re.error, RecursionError, OverflowError) as error:
                raise ValueError(f"{key} is no regular expression: {error}") from None


def alternatives(templates: Templates) -> tuple[str, ...]:
    return (templates,) if isinstance(templates, str) else templates


class ErrorPattern(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The errors that it matches share a signature, unless its groups capture different text."""

    pattern: Annotated[str, Meta(min_length=1, max_length=1000)]
    name: _Text = ""
    """Patterns of one name give the same signature."""

    def __post_init__(self) -> None:
        try:
            matches_all = re.search(self.pattern, "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"pattern is no regular expression: {error}") from None
        if matches_all:
            raise ValueError("pattern matches an empty line, and so would join all errors")


class ClusterRules(Struct, frozen=True, forbid_unknown_fields=True):
    workflows: tuple[Workflow, ...] = ()
    """Tried before the built-in ones."""
    errors: tuple[ErrorPattern, ...] = ()
    """The first that matches counts."""


TOPICS = ClusterRules.__struct_fields__
NO_RULES = ClusterRules()


def statements(config: object, at: Micros) -> list[Statement]:
    """What a config says. A topic that it leaves out is not stated, so the stored rules stay."""
    stated = ((topic, getattr(config, topic)) for topic in TOPICS)
    return [Statement(topic, at, msgspec.json.encode(rules)) for topic, rules in stated if rules is not None]


def newest(held: Iterable[Statement], offered: Iterable[Statement]) -> list[Statement]:
    """One for each topic. A statement from a clock that is ahead must not outrank all that follow it."""
    ranked = sorted({*held, *offered}, key=lambda each: (not is_future(each.at), each.at, each.rules))
    return sorted({each.topic: each for each in ranked}.values(), key=lambda each: each.topic)


@lru_cache(maxsize=64)
def rules_in(held: tuple[Statement, ...]) -> ClusterRules:
    """Raises msgspec.DecodeError if a statement is not valid."""
    return msgspec.convert({each.topic: msgspec.json.decode(each.rules) for each in held}, ClusterRules)
