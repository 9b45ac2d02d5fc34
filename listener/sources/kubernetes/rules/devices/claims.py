"""ResourceClaims: which devices a pod was given. Kubernetes erases that when the pod ends; the rows stay."""

import msgspec

from listener.model.dossier import Extraction
from listener.model.entries import Form
from listener.model.hardware import Grant, Reservation
from listener.model.rows import Json
from listener.sources.kubernetes.rules.devices import payloads
from listener.sources.kubernetes.rules.devices.payloads import resource_of
from listener.streams.decoding import encode
from listener.streams.intake import digest_of
from listener.streams.values import integer

_decode = msgspec.json.Decoder(payloads.Claim).decode
_MOST_SECONDS = 2**53


def extract(out: Extraction) -> None:
    revision = out.revision
    if revision.form is Form.ABSENT:
        out.expect(None, None)
        return
    claim = _decode(revision.payload)
    out.expect(claim.metadata.namespace, claim.metadata.name)
    status = claim.status or payloads.ClaimStatus()
    pods = [c.uid for c in status.reserved_for or [] if c.uid and c.resource == "pods" and not c.api_group]
    if not (pods and status.allocation and (given := status.allocation.devices) and given.results):
        return
    result = digest_of(encode([revision.id, msgspec.to_builtins(given.results)]))
    out.rows += [
        Reservation(
            allocation_id=pod,
            claim_id=revision.id,
            rank=out.last,
            result=result,
            epoch=revision.epoch,
            position=revision.position,
            form=revision.form.value,
        )
        for pod in pods
    ]
    requests = _requests(claim)
    for number, device in enumerate(given.results):
        if not (device.driver and device.pool and device.device):
            continue
        wanted = requests.get(device.request or "") or payloads.Wanted()
        grant = Grant(
            allocation_id="",
            id=result + number.to_bytes(4),
            rank=out.first,
            observed_at=revision.observed_at,
            driver=device.driver,
            pool=device.pool,
            device=device.device,
            resource=resource_of(device.driver, wanted.device_class_name),
            node=_node(status.allocation.node_selector),
            claim_id=revision.id,
            result=result,
            claim=claim.metadata.name,
            request=device.request,
            device_class=wanted.device_class_name,
            admin_access=bool(device.admin_access),
            shareable=bool(device.share_id),
            tolerations=_tolerations(device.tolerations),
            requested_tolerations=_tolerations(wanted.tolerations),
            configs=_configs(given.config or [], device),
        )
        out.rows += [msgspec.structs.replace(grant, allocation_id=pod) for pod in pods]


def _requests(claim: payloads.Claim) -> dict[str, payloads.Wanted]:
    """By the name that a result gives: `main`, or `main/sub` for one of several alternatives."""
    found: dict[str, payloads.Wanted] = {}
    for request in (claim.spec.devices.requests if claim.spec and claim.spec.devices else None) or []:
        found[request.name or ""] = request.exactly or request
        found |= {f"{request.name}/{choice.name}": choice for choice in request.first_available or []}
    return found


def _node(selector: payloads.NodeSelector | None) -> str | None:
    match selector.node_selector_terms if selector else None:
        case [payloads.Term(match_fields=[payloads.Requirement("metadata.name", "In", [name])])]:
            return name
    return None


def _tolerations(tolerations: list[payloads.Toleration] | None) -> list[Json]:
    listed = []
    for toleration in tolerations or []:
        seconds = toleration.toleration_seconds
        # Dropping a number too large to store would read as "for good".
        seconds = max(-_MOST_SECONDS, min(seconds, _MOST_SECONDS)) if isinstance(seconds, int | float) else seconds
        fields = msgspec.to_builtins(toleration) | {"tolerationSeconds": integer(seconds)}
        listed.append({name: value for name, value in fields.items() if value is not None})
    return listed


def _configs(configs: list[payloads.Config], device: payloads.Result) -> list[Json]:
    """A driver reads only its own. They stay unmerged and in order, since precedence is the driver's to decide."""
    names = {device.request, (device.request or "").partition("/")[0]}
    return [
        {"source": c.source, "requests": c.requests or [], "driver": device.driver, "parameters": c.opaque.parameters}
        for c in configs
        if c.opaque and c.opaque.driver == device.driver and (not c.requests or names.intersection(c.requests))
    ]
