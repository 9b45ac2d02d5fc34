"""Kubernetes's pod specs and words."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar

from listener.model.dialects import Dialect, Finding, Hints, Json, dig, without
from listener.model.differences import Difference
from listener.model.resources import Amount
from listener.model.times import MINUTE, SECOND, from_datetime, from_text
from listener.model.words import Role
from listener.sources.kubernetes.rules import tools
from listener.sources.kubernetes.rules.quantities import quantity
from listener.sources.kubernetes.rules.requests import peak
from listener.sources.kubernetes.rules.workflows import stamps
from listener.streams.decoding import mappings


def requests(pod: Json, scope: str | None) -> list[tuple[str | None, dict[str, Amount]]]:
    spec, guaranteed = dig(pod, "spec"), dig(pod, "status").get("qosClass") in ("Guaranteed", None)
    first, main = mappings(spec.get("initContainers")), mappings(spec.get("containers"))
    roles = [Role.SIDECAR if c.get("restartPolicy") == "Always" else Role.INIT for c in first] + [Role.MAIN] * len(main)
    tasks = [(str(container.get("name")), _pinned(container, guaranteed)) for container in first + main]
    names = dict.fromkeys(name for _, amounts in tasks for name in amounts)
    whole = {name: peak(roles, [amounts.get(name, 0) for _, amounts in tasks]) for name in names}
    return [*([] if scope == "pod" else tasks), (None, whole)]


def _lingering_helpers(pod: Json, finished: set[str]) -> Finding | None:
    """The helpers that keep a pod running when all of its work has finished."""
    metadata = dig(pod, "metadata")
    owner = next((str(o.get("kind")) for o in mappings(metadata.get("ownerReferences")) if o.get("controller")), None)
    names = {str(container.get("name")) for container in mappings(dig(pod, "spec").get("containers"))}
    left = names - finished
    if not left or not left <= tools.helpers(tools.layout_of(owner, dig(metadata, "labels")), names):
        return None
    helpers = ", ".join(sorted(left))
    return Finding(
        f"its work has succeeded, and it is only kept running by {helpers}",
        f"if it stays so, have {helpers} quit when the work ends, or use a native sidecar",
    )


def _pinned(container: Json, guaranteed: bool) -> dict[str, Amount]:
    """Devices are always aligned; memory only in a Guaranteed pod, and CPUs only if they are whole as well."""
    asked = dig(container, "resources", "limits") | dig(container, "resources", "requests")
    return {
        name: amount
        for name, text in asked.items()
        if (amount := quantity(text)) and ("/" in name or (guaranteed and (name != "cpu" or amount == int(amount))))
    }


_RESOURCES = {
    "cpu": ("cpu", "cores"),
    "memory": ("memory", "bytes"),
    "ephemeral-storage": ("disk", "bytes"),
    "gpu": ("gpu", "count"),
}
_CONTAINERS = ("initContainers", "containers")
# Labels and annotations that controllers, kubectl and network plugins stamp on each pod or template.
_STAMP = re.compile(
    r"(^|/)(controller-uid|job-name|pod-template-hash|pod-template-generation|controller-revision-hash|pod-name"
    r"|pod-index|job-completion-index|job-index-failure-count|last-applied-configuration|networks?-status"
    r"|pod-networks|config\.seen|config\.hash|config\.mirror)$|^cni\.|^topology\.kubernetes\.io/"
)
_COUNTER = re.compile(
    r"(resourceVersion|[gG]eneration|containerID|Statuses\[[^]]*\]\.name|\.ready|\.started)$"
    r"|^status\.(images|.*\.(volumeMounts|user|allocatedResources|resources)|podIPs|hostIPs)\b"
)
# Anyone may add a condition to a node. Only a name that says which value is the bad one counts.
_BAD_IF_TRUE = re.compile(
    r"^(?!No[A-Z]).*(Pressure|Unavailable|Problem|Deadlock|Unhealthy|NotReady|Read[oO]nly|Frequent|Corrupt|OutOf"
    r"|Failed|Failure|Error|Terminating|(Event|Reboot|Freeze|Redeploy|Preempt|Terminate)Scheduled)"
)
_BAD_IF_FALSE = re.compile(r".+(?<!Not)(Ready|Healthy)$")
_TOKEN_VOLUME = re.compile(r"(kube-api-access|.+-token)-[a-z0-9]{5}")


def _pod(document: Json) -> Json:
    """A pod, or the template of whatever makes pods."""
    return dig(document, "spec", "jobTemplate", "spec", "template") or dig(document, "spec", "template") or document


def _named(items: Any) -> Json:
    named = {str(item.get("name")): without(item, "name") for item in mappings(items)}
    return {name: item for name, item in named.items() if not _TOKEN_VOLUME.fullmatch(name)}


def _container(container: Json) -> Json:
    env = {str(item.get("name")): item.get("value") or item.get("valueFrom") for item in mappings(container.get("env"))}
    mounts = {
        str(mount.get("mountPath")): without(mount, "mountPath")
        for mount in mappings(container.get("volumeMounts"))
        if not _TOKEN_VOLUME.fullmatch(str(mount.get("name")))
    }
    return without(container, "name") | {"env": env, "volumeMounts": mounts}


def _condition(condition: Json) -> str:
    """Of those that every pod has, the message only lists its containers."""
    routine = condition.get("type") in ("Ready", "ContainersReady", "Initialized", "PodReadyToStartContainers")
    told = [condition.get("reason"), None if routine else condition.get("message")]
    why = ": ".join(str(part) for part in told if part)
    return f"{condition.get('status')} ({why})" if why else str(condition.get("status"))


class KubernetesDialect(Dialect):
    noun = "pod"
    bare_kind = "Pod"
    batch_kinds = ("Job", "CronJob")
    kin_labels = ("kubernetes_pod_operator",)
    retry_settings = ("job.backoffLimit",)
    numa_zone_type = "Node"
    placed_event = "Scheduled"
    unplaced_event = "FailedScheduling"
    start_events = ("Pulling", "Pulled", "Created", "Started")
    stop_events = ("Killing",)
    routine_events = frozenset(
        {"Pulling", "Pulled", "Created", "Started", "SuccessfulCreate", "SawCompletedJob", "SuccessfulAttachVolume"}
        | {"AddedInterface", "RegisteredNode", "NodeAllocatableEnforced", "InvalidDiskCapacity"}
        | {"NodeHasSufficientMemory", "NodeHasSufficientPID", "NodeHasNoDiskPressure"}
    )
    final_events = frozenset({"BackoffLimitExceeded", "PodFailurePolicy", "DeadlineExceeded", "FailedIndexes"})
    trouble_events: ClassVar[Mapping[str, str]] = {
        "Rebooted": "rebooted",
        "Shutdown": "shutting down",
        "SystemOOM": "out of memory",
        "EvictionThresholdMet": "short of resources",
        "FreeDiskSpaceFailed": "short of disk space",
        "KernelOops": "hit by a kernel error",
        "TaskHung": "hit by a hung task",
        "RemovingNode": "removed",
        "DeletingNode": "removed",
    }
    probe_events = frozenset({"Unhealthy"})
    measuring_needs = (
        "that needs metrics-server, the right to list pods.metrics.k8s.io, and a run of some 30 s; "
        "`alloclog check` tries the first two"
    )
    advice: ClassVar[Mapping[str, str]] = {
        "oom_killed": "raise resources.limits.memory of {task}, or find what made it grow",
        "disk_limit": "raise the ephemeral-storage limit or the emptyDir's sizeLimit, or have it write less",
        "deadline": "find what made it slow, or raise activeDeadlineSeconds",
        "unhealthy": "find why the probe of {task} fails; if it is only slow, relax the probe or add a startupProbe",
        "preempted": "give it a higher priorityClassName, or add capacity",
        "drained": "check whether the eviction from {node} was planned",
        "requested": "nothing, if that was meant; the API server's audit log tells who asked",
        "sibling": "ask why of its job, which tells what became of the other pods",
    }
    step_advice: ClassVar[Mapping[tuple[str | None, str, str], str]] = {
        (kind, role, "oom_killed"): f"raise spark.{role}.memoryOverhead, or find what grows outside the heap"
        for kind in ("Spark", "SparkApplication")
        for role in ("driver", "executor")
    }
    hints: ClassVar[Hints] = {
        "oom_killed": [
            (("its node ran out",), "find what used up the memory of {node}, and request what {task} really uses"),
        ],
        "deadline": [
            (("concurrencypolicy",), "find what made it slow, or change the CronJob's schedule or concurrencyPolicy"),
            (("kueue",), "find what made it slow, or raise the time limit of Kueue that the message names"),
            (("tekton",), "find what made it slow, or raise the step's timeout"),
        ],
        "setup_failed": [(("exceeded quota",), "raise the namespace's quota, or request less")],
        "unschedulable": [
            (("quota",), "raise the quota, or request less"),
            (("insufficient", "exhausted"), "request less of what the message says is short, or add capacity"),
            (("volume",), "provide the volume that it asks for"),
            (("cannot allocate all claims",), "compare its device claims with the devices that are free"),
            (("didn't match", "taint"), "compare its constraints with the nodes' labels and taints"),
        ],
        "rejected": [
            (("topology", "smtalignment"), "request what fits one NUMA zone of {node}, or let it run on another node"),
        ],
    }
    lost_toleration_advice = "upgrade kube-scheduler, which in 1.34.3 drops every device toleration"
    blocked_rollback_advice: ClassVar[Mapping[str, str]] = {
        "StatefulSet": "delete the pod {name} if it stays, since a StatefulSet waits for it even in a rollback",
    }

    def recognises(self, document: Json) -> bool:
        return "metadata" in document

    def name(self, document: Json) -> str | None:
        return dig(document, "metadata").get("name")

    def readable(self, document: Json) -> Json:
        status, spec = dig(document, "status"), dig(document, "spec")
        conditions = {str(c.get("type")): _condition(c) for c in mappings(status.get("conditions"))}
        taints = {
            f"{t.get('key')}:{t.get('effect')}": t.get("value") or "no value" for t in mappings(spec.get("taints"))
        }
        return document | {"status": status | {"conditions": conditions}, "spec": spec | {"taints": taints}}

    def is_noise(self, difference: Difference) -> bool:
        # That a container left one state goes without saying when it enters the next.
        left = difference.change == "removed" and any(part in difference.path for part in (".state.", ".lastState."))
        return left or bool(_COUNTER.search(difference.path))

    def spec(self, document: Json, group: str | None) -> Json:
        pod = _pod(document)
        spec = dig(pod, "spec")
        tasks = {str(c.get("name")): _container(c) for field in _CONTAINERS for c in mappings(spec.get(field))}
        if not tasks:
            return {}
        settings = without(spec, *_CONTAINERS, "ephemeralContainers", "nodeName", "hostname", "serviceAccount")
        settings["volumes"] = {name: self._volume(v, document) for name, v in _named(spec.get("volumes")).items()}
        for field in ("labels", "annotations"):
            settings[field] = {k: v for k, v in dig(pod, "metadata", field).items() if not _STAMP.search(k)}
        if any(owner.get("kind") == "DaemonSet" for owner in mappings(dig(pod, "metadata").get("ownerReferences"))):
            # The controller pins each pod to its node by affinity.
            settings["affinity"] = without(dig(spec, "affinity"), "nodeAffinity")
        if document.get("kind") == "Job":
            limits = ("activeDeadlineSeconds", "backoffLimit", "podFailurePolicy", "completions", "parallelism")
            settings["job"] = {name: dig(document, "spec").get(name) for name in limits}
        return stamps.unstamped({"tasks": tasks, "settings": settings}, dig(document, "metadata"))

    def spec_differences(self, before: Json, after: Json, group: str | None) -> list[Difference] | None:
        """A pod stands for a version whose template was not recorded, and has much that no template has."""
        is_mixed = (before.get("kind") == "Pod") != (after.get("kind") == "Pod")
        return None if is_mixed else super().spec_differences(before, after, group)

    def _volume(self, volume: Json, document: Json) -> Json:
        """A StatefulSet names each claim after its pod."""
        claim = dig(volume, "persistentVolumeClaim")
        if not isinstance(name := claim.get("claimName"), str):
            return volume
        name = name.removesuffix(f"-{dig(document, 'metadata').get('name')}")
        return {"persistentVolumeClaim": claim | {"claimName": name}}

    def image_digests(self, allocation: Json) -> dict[str, str]:
        status = dig(allocation, "status")
        containers = mappings(status.get("initContainerStatuses")) + mappings(status.get("containerStatuses"))
        # Without a repository, imageID is the runtime's local id, which differs between runtimes.
        ids = {str(container.get("name")): str(container.get("imageID")) for container in containers}
        return {name: image.partition("@")[2] for name, image in ids.items() if "@" in image}

    def memory_limit(self, spec: Json, task: str) -> str | None:
        limit = dig(spec, "tasks", task, "resources", "limits").get("memory")
        return str(limit) if limit else None

    def time_limits(self, spec: Json) -> list[int]:
        holders = (dig(spec, "settings"), dig(spec, "settings", "job"))
        return [limit for holder in holders if isinstance(limit := holder.get("activeDeadlineSeconds"), int)]

    def demands(self, spec: Json) -> list[str]:
        found = []
        for task in dig(spec, "tasks"):
            # A limit without a request is the request.
            resources = dig(spec, "tasks", task, "resources")
            if amounts := dig(resources, "limits") | dig(resources, "requests"):
                found.append(f"{task}: {', '.join(f'{name} {amount}' for name, amount in amounts.items())}")
        for claim in mappings(dig(spec, "settings").get("resourceClaims")):
            template = claim.get("resourceClaimTemplateName")
            source = f"the template {template}" if template else claim.get("resourceClaimName")
            found.append(f"device claim {claim.get('name')}" + (f" from {source}" if source else ""))
        found += [f"node label {name}={value}" for name, value in dig(spec, "settings", "nodeSelector").items()]
        for kind in dig(spec, "settings", "affinity"):
            if dig(spec, "settings", "affinity", kind).get("requiredDuringSchedulingIgnoredDuringExecution"):
                found.append(f"a required {kind}")
        return found

    def least_requests(self, document: Json, group: str | None) -> dict[tuple[str, str], Amount]:
        spec = dig(_pod(document), "spec")
        least: dict[tuple[str, str], Amount] = {}
        for together in (
            mappings(spec.get("containers")),
            [spec],
            *([c] for c in mappings(spec.get("initContainers"))),
        ):
            sums: dict[tuple[str, str], Amount] = {}
            for holder in together:
                # A container's limit without a request is its request.
                limits = {} if holder is spec else dig(holder, "resources", "limits")
                for name, text in (limits | dig(holder, "resources", "requests")).items():
                    if key := _RESOURCES.get("gpu" if name.endswith("/gpu") else name):
                        sums[key] = sums.get(key, 0) + (quantity(text) or 0)
            least |= {key: amount for key, amount in sums.items() if amount > least.get(key, 0)}
        return least

    def unfinished(self, allocation: Json, ended: bool, until: datetime) -> Finding | None:
        metadata = dig(allocation, "metadata")
        if due := from_text(str(metadata.get("deletionTimestamp") or "")):
            grace = metadata.get("deletionGracePeriodSeconds")
            asked = due - (grace if isinstance(grace, int) else 0) * SECOND
            minutes = (from_datetime(until) - asked) // MINUTE
            span = f" for {minutes} min" if minutes > 0 else ""
            finalizers = metadata.get("finalizers")
            if ended and finalizers and isinstance(finalizers, list):
                return Finding(
                    f"its deletion has been held{span} by the finalizer {', '.join(map(str, finalizers))}",
                    "check the controller that owns the finalizer; if that is gone for good, remove the finalizer",
                )
            if not ended:
                return Finding(
                    "it is being deleted" + (f", and has been{span}" if span else ""),
                    "if it outlasts its grace period, check its preStop hook and the kubelet of its node",
                )
        statuses = mappings(dig(allocation, "status").get("containerStatuses"))
        finished = {str(s.get("name")) for s in statuses if dig(s, "state", "terminated").get("exitCode") == 0}
        if not ended and finished and dig(allocation, "spec").get("restartPolicy") in ("Never", "OnFailure"):
            # A pod with a finished container is never ready again, whatever its probes say.
            return _lingering_helpers(allocation, finished)
        conditions = {str(c.get("type")): c for c in mappings(dig(allocation, "status").get("conditions"))}
        ready = conditions.get("Ready", {})
        if not ended and dig(allocation, "status").get("phase") == "Running" and ready.get("status") == "False":
            return Finding(
                "it is not ready" + (f" ({ready['message']})" if ready.get("message") else ""),
                "if it stays so, find why its readiness probe or readiness gate does not pass",
            )
        return None

    def is_about_another(self, event: str | None, message: str, name: str | None) -> bool:
        return event == "SuccessfulDelete" and message.split()[-1:] != [name]

    def bad_conditions(self, conditions: Json) -> list[str]:
        found = [name for name, status in conditions.items() if status == "True" and _BAD_IF_TRUE.match(name)]
        return found + [f"not {n}" for n, status in conditions.items() if status == "False" and _BAD_IF_FALSE.match(n)]

    def bad_taints(self, taints: list[Any]) -> list[str]:
        """Other taints only keep new work off, and mostly repeat the conditions."""
        evicting = (taint for taint in mappings(taints) if taint.get("effect") == "NoExecute")
        return [f"{t.get('key')}{'=' + str(t['value']) if t.get('value') else ''}:NoExecute" for t in evicting]

    def toleration_for(self, key: str, value: str) -> Json:
        match = {"operator": "Equal", "value": value} if value else {"operator": "Exists"}
        return {"key": key, **match, "effect": "NoExecute"}

    def tolerates_value(self, toleration: Json, value: str) -> bool:
        return bool(toleration.get("operator") == "Exists" or toleration.get("value", "") == value)

    def is_misaligned(self, message: str) -> bool:
        return message.startswith(("TopologyAffinityError", "SMTAlignmentError"))

    def aligned_requests(self, allocation: Json, scope: str | None) -> list[tuple[str | None, dict[str, Amount]]]:
        return requests(allocation, scope)

    def has_killing_probe(self, spec: Json, task: str) -> bool:
        return any(dig(spec, "tasks", task, probe) for probe in ("livenessProbe", "startupProbe"))

    def priority(self, document: Json) -> int | None:
        return priority if isinstance(priority := dig(_pod(document), "spec").get("priority"), int) else None
