"""Pods as workflow tools label them."""

from pathlib import Path

from tests.support.payloads import container, kubernetes, pod, rfc, running, terminated

SIX_RUNS = Path(__file__).parents[1] / "cases/workflow-tools.ndjson.zst"


def owned_by(*owners):
    """The first is the controller."""
    return [
        {"kind": kind, "name": name, "uid": f"{name}-uid", "controller": not n} for n, (kind, name) in enumerate(owners)
    ]


def life(name, start, end, how=0, *, labels=None, annotations=None, owners=()):
    """A pod that runs, and then ends by `how`: an exit code, "oom", "deleted", or None to run on."""

    def revision(second, phase, state, **more):
        metadata = {"creationTimestamp": rfc(start), "labels": labels, "annotations": annotations}
        metadata["ownerReferences"] = owned_by(*owners)
        return pod(second + 1, second, phase, container(state), name=name, metadata=metadata, **more)

    documents = [revision(start, "Running", running(start))]
    if how == "deleted":
        documents.append(revision(end - 1, "Running", running(start), deleted=end - 1))
        documents.append(revision(end, "Failed", terminated(start, end, 143), deleted=end - 1, change="DELETED"))
    elif how is not None:
        ending = terminated(start, end, 137, "OOMKilled") if how == "oom" else terminated(start, end, how)
        documents.append(revision(end, "Failed" if how else "Succeeded", ending))
    return documents


def job(name, second, owner, labels, change="MODIFIED", **spec):
    metadata = {"ownerReferences": owned_by(owner)}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main"}]}}
    return kubernetes("Job", second + 1, name, second, change, metadata, spec={"template": template, **spec}, status={})


def argo(node, start, end, how=0, run="etl-x7k2p"):
    labels, annotations = {"workflows.argoproj.io/workflow": run}, {"workflows.argoproj.io/node-name": run + node}
    return life(f"{run}-{start}", start, end, how, labels=labels, annotations=annotations, owners=[("Workflow", run)])


def argo_daemon(start, end, how, template='{"name":"db","daemon":true,"container":{"image":"postgres"}}'):
    documents = argo("[0].db", start, end, how)
    for document in documents:
        init = {"name": "init", "env": [{"name": "ARGO_TEMPLATE", "value": template}]}
        document["object"]["spec"]["initContainers"] = [init]
    return documents


def spark(role, start, end, how, *, submission=1, names_application=True):
    """Under the operator. Its older releases don't make the application an owner of the executors."""
    driver, application = f"driver{submission}", ("SparkApplication", "clicks")
    labels = {"sparkoperator.k8s.io/app-name": "clicks", "sparkoperator.k8s.io/submission-id": f"s{submission}"}
    if role == "driver":
        return life(driver, start, end, how, labels=labels | {"spark-role": role}, owners=[application])
    labels |= {"spark-role": "executor", "spark-exec-id": str(role)}
    owners = [("Pod", driver), *[application] * names_application]
    return life(f"exec{submission}-{role}", start, end, how, labels=labels, owners=owners)


def training(kind, role, index, start, end, how):
    labels = {"training.kubeflow.org/replica-type": role, "training.kubeflow.org/replica-index": str(index)}
    return life(f"bert-{role}-{index}", start, end, how, labels=labels, owners=[(kind, "bert")])
