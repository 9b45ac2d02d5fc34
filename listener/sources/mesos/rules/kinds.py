"""Routes each of Mesos's kinds to its rules."""

from listener.model.dossier import Dossier, Extraction, Links, Rules
from listener.model.rows import Row
from listener.sources.mesos.rules import agents, frameworks, task_facts, tasks
from listener.sources.mesos.rules.fields import AGENT, FRAMEWORK, TASK

_EXTRACT = {TASK: task_facts.extract, AGENT: agents.extract, FRAMEWORK: frameworks.extract}


def _extract(out: Extraction) -> None:
    if extract := _EXTRACT.get(out.revision.kind):
        extract(out)


def _links(subject: Dossier) -> Links:
    return tasks.links(subject) if subject.kind == TASK else Links()


def _diagnose(subject: Dossier, framework: Dossier, agent: Dossier) -> list[Row]:
    return tasks.diagnose(subject, framework, agent) if subject.kind == TASK else []


RULES = Rules(_extract, _links, _diagnose)
