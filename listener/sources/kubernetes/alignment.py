"""What the kubelet's topology manager must find in a NUMA zone for a pod."""

from listener.model.dialects import Json, dig
from listener.model.resources import Amount
from listener.model.words import Role
from listener.sources.kubernetes.quantities import quantity
from listener.sources.kubernetes.requests import peak
from listener.streams.decoding import mappings


def requests(pod: Json, scope: str | None) -> list[tuple[str | None, dict[str, Amount]]]:
    spec, guaranteed = dig(pod, "spec"), dig(pod, "status").get("qosClass") in ("Guaranteed", None)
    first, main = mappings(spec.get("initContainers")), mappings(spec.get("containers"))
    roles = [Role.SIDECAR if c.get("restartPolicy") == "Always" else Role.INIT for c in first] + [Role.MAIN] * len(main)
    tasks = [(str(container.get("name")), _pinned(container, guaranteed)) for container in first + main]
    names = dict.fromkeys(name for _, amounts in tasks for name in amounts)
    whole = {name: peak(roles, [amounts.get(name, 0) for _, amounts in tasks]) for name in names}
    return [*([] if scope == "pod" else tasks), (None, whole)]


def _pinned(container: Json, guaranteed: bool) -> dict[str, Amount]:
    """Devices are always aligned; memory only in a Guaranteed pod, and CPUs only if they are whole as well."""
    asked = dig(container, "resources", "limits") | dig(container, "resources", "requests")
    return {
        name: amount
        for name, text in asked.items()
        if (amount := quantity(text)) and ("/" in name or (guaranteed and (name != "cpu" or amount == int(amount))))
    }
