"""Routes each of Nomad's kinds to its rules."""

from listener.model.dossier import Dossier, Extraction, Links, Rules
from listener.model.rows import Row
from listener.sources.nomad.rules import allocation_facts, allocations, deployments, devices, jobs, nodes, placements


def _extract_allocation(out: Extraction) -> None:
    allocation_facts.extract(out)
    devices.extract(out)


_EXTRACT = {
    "Allocation": _extract_allocation,
    "Job": jobs.extract,
    "Evaluation": placements.extract,
    "Deployment": deployments.extract,
    "Node": nodes.extract,
}
_LINKS = {"Allocation": allocations.links, "Evaluation": placements.links}


def _extract(out: Extraction) -> None:
    if extract := _EXTRACT.get(out.revision.kind):
        extract(out)


def _links(subject: Dossier) -> Links:
    links = _LINKS.get(subject.kind)
    return links(subject) if links else Links()


def _diagnose(subject: Dossier, job: Dossier, node: Dossier) -> list[Row]:
    match subject.kind:
        case "Allocation":
            return allocations.diagnose(subject, job, node)
        case "Evaluation":
            return placements.diagnose(subject, job)
        case "Job":
            return jobs.diagnose(subject)
        case "Deployment":
            return deployments.diagnose(subject)
    return []


RULES = Rules(_extract, _links, _diagnose)
