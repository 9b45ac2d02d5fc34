"""The revisions of Deployments, StatefulSets and DaemonSets as rollouts."""

from listener.model.dossier import Dossier, Extraction
from listener.model.rows import Row
from listener.sources.kubernetes.rules.rollouts import controller_revisions, deployments, sets


def extract(out: Extraction) -> None:
    kind = out.revision.kind
    if kind == "Deployment":
        deployments.extract(out)
    elif kind == "ReplicaSet":
        deployments.extract_replica_set(out)
    elif kind == "ControllerRevision":
        controller_revisions.extract(out)
    elif kind in controller_revisions.OWNERS:
        sets.extract(out)


def diagnose(subject: Dossier) -> list[Row]:
    if subject.kind == "Deployment":
        return deployments.diagnose(subject)
    if subject.kind in controller_revisions.OWNERS:
        return [*controller_revisions.diagnose(subject), *sets.diagnose(subject)]
    return []
