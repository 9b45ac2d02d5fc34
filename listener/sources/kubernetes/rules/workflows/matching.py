"""Applies the rules of workflow tools to the metadata of a pod or a Job."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from listener.model.cluster_rules import FIELD, Templates, Workflow, alternatives
from listener.sources.kubernetes.rules import payloads
from listener.sources.kubernetes.rules.workflows.builtin import BUILT_IN

_SERVICES = ("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController")
_RECORDED = (*_SERVICES, "Deployment", "Job", "CronJob", "Pod", "Node", "Event")
_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LONGEST = 253

_Fields = Mapping[tuple[str, str], object]


class Run(Struct, array_like=True):
    """One run of a workflow, which is a job instance."""

    id: str
    name: str
    namespace: str | None
    job_kind: str
    job: str
    outcome: str
    """As `Instance.outcome`."""

    @property
    def subject(self) -> str:
        """Where an object stands for the run, the Events about it concern this subject too."""
        return f"{'Run' if self.job_kind in _RECORDED else self.job_kind}/{self.id}"


class Part(Struct, array_like=True):
    """What a pod or a Job is to its run."""

    run: Run
    defers: bool
    """Its owner, a Job or a pod, knows the run better than it does itself."""
    step: str | None
    slot: str | None
    leads: bool
    is_disposable: bool
    """Its tool deletes it in the ordinary course of a run."""


def part_of(metadata: payloads.Metadata, own: tuple[Workflow, ...]) -> Part | None:
    """Tekton's affinity assistant is a service that carries a run's labels, and is no part of the run."""
    owner = metadata.owner
    if owner and owner.kind in _SERVICES:
        return None
    needed, rules = _prepared(own)
    owner_kinds = [owner.kind or "" for owner in metadata.owner_references or ()]
    if needed.isdisjoint(("", *owner_kinds, *(metadata.labels or ()), *(metadata.annotations or ()))):
        return None
    fields = _fields(metadata)
    for rule in rules:
        if (not rule.when or _filled(rule.when, fields)) and (part := _part(rule, metadata, fields)):
            return part
    return None


@lru_cache(maxsize=64)
def _prepared(own: tuple[Workflow, ...]) -> tuple[frozenset[str], tuple[Workflow, ...]]:
    """The rules in their order, and the names of the fields without any of which none fits."""
    rules = (*own, *BUILT_IN)
    templates = (template for rule in rules for template in alternatives(rule.when or rule.run))
    return frozenset(name for template in templates for _, name in _keys(template)), rules


@lru_cache(maxsize=4096)
def _keys(template: str) -> tuple[tuple[str, str], ...]:
    return tuple(map(_key, FIELD.finditer(template)))


def _key(field: re.Match[str]) -> tuple[str, str]:
    return field[1] or field[3], field[2] or ""


def _fields(metadata: payloads.Metadata) -> _Fields:
    fields: dict[tuple[str, str], object] = {("name", ""): metadata.name}
    fields |= {("label", key): value for key, value in (metadata.labels or {}).items()}
    fields |= {("annotation", key): value for key, value in (metadata.annotations or {}).items()}
    for owner in metadata.owner_references or []:
        fields["owner", owner.kind or ""], fields["owner_uid", owner.kind or ""] = owner.name, owner.uid
    return fields


def _fill(template: str, fields: _Fields) -> str | None:
    """A masked value counts as missing, since listeners with different keys would disagree on it."""
    values = (fields.get(key) for key in _keys(template))
    if all(isinstance(value, str | int) and value != "" and "[masked:" not in str(value) for value in values):
        return FIELD.sub(lambda field: str(fields[_key(field)]), template)
    return None


def _filled(templates: Templates, fields: _Fields) -> str | None:
    texts = (_fill(template, fields) for template in alternatives(templates))
    return next(filter(None, texts), None)


def _part(rule: Workflow, metadata: payloads.Metadata, fields: _Fields) -> Part | None:
    if not (name := _filled(rule.run, fields)):
        return None
    name = _without(rule.run_without, name) or _bounded(name)
    job = _filled(rule.job, fields)
    if job is None and rule.job and not rule.run_suffix:
        return None
    if job is None or job == name:
        job = _without(rule.run_suffix, name) or name
    outcome = "steps" if rule.outcome == "steps" else "driver" if rule.driver else "faults"
    run = Run(_run_id(rule, metadata, fields, name), name, metadata.namespace, rule.kind, _bounded(job), outcome)
    owner_kind = metadata.owner.kind if metadata.owner else None
    said_step, said_slot = _filled(rule.step, fields), _filled(rule.slot, fields)
    step = _without(rule.step_without, _after(name, said_step or "")) or None
    slot = said_slot and (_without(rule.slot_without, _after(name, said_slot)) or "only")
    # Where no label gives the step, a pod that the run's own object controls drives the pods that it owns itself.
    leads = bool(rule.driver) and bool(re.fullmatch(rule.driver, step) if step else owner_kind == rule.kind)
    is_sure = not rule.run_id or _fill(alternatives(rule.run_id)[0], fields)
    is_helper = bool(rule.step) and said_step is None
    is_disposable = not leads and (bool(rule.driver) or rule.outcome == "unknown" or is_helper)
    return Part(run, owner_kind in ("Job", "Pod") and not is_sure, step, slot, leads, is_disposable)


def _run_id(rule: Workflow, metadata: payloads.Metadata, fields: _Fields, name: str) -> str:
    """A uid stands alone. Any other id is unique only within its namespace and tool."""
    own = _filled(rule.run_id, fields) or name
    is_uid = _UID.fullmatch(own) or any(own == owner.uid for owner in metadata.owner_references or [])
    return _bounded(own if is_uid else f"{metadata.namespace or ''}/{rule.kind}/{own}")


def _after(run: str, text: str) -> str:
    """A path that starts with the run's name loses it."""
    rest = text.removeprefix(run)
    return rest if rest[:1] in ("", ".", "[", "(") else text


def _without(pattern: str, text: str) -> str:
    return _bounded(re.sub(pattern, "", text).strip(". ") if pattern else text)


def _bounded(text: str) -> str:
    """An annotation can be far longer than an index takes."""
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 9]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
