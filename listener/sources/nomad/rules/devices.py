"""The devices that Nomad's plugins gave to an allocation's tasks. They stay the same for as long as it lives."""

import msgspec
from msgspec import Struct

from listener.model.dossier import Extraction
from listener.model.hardware import MIG, Grant
from listener.streams.decoding import encode
from listener.streams.intake import digest_of


class _Group(Struct):
    Vendor: str | None = None
    Type: str | None = None
    Name: str | None = None
    DeviceIDs: list[str] | None = None


class _Task(Struct):
    Devices: list[_Group | None] | None = None


class _Allocated(Struct):
    Tasks: dict[str, _Task | None] | None = None


class _Allocation(Struct):
    NodeID: str | None = None
    AllocatedResources: _Allocated | None = None


_decode = msgspec.json.Decoder(_Allocation).decode


def resource_of(kind: str | None, device: str) -> str:
    """NVIDIA's plugin gives a partition the type of a whole GPU."""
    return MIG if device.startswith("MIG-") else kind or "device"


def extract(out: Extraction) -> None:
    revision = out.revision
    if b"DeviceID" not in revision.payload:
        return
    allocation = _decode(revision.payload)
    tasks = allocation.AllocatedResources.Tasks if allocation.AllocatedResources else None
    out.rows += [
        Grant(
            allocation_id=revision.id,
            id=digest_of(encode([name, group.Vendor, group.Type, device])),
            rank=out.first,
            observed_at=revision.observed_at,
            driver=group.Vendor or "",
            # An id need only be unique on its node.
            pool=allocation.NodeID or "",
            device=device,
            resource=resource_of(group.Type, device),
            task=name,
            uuid=device,
            model=group.Name,
        )
        for name, task in (tasks or {}).items()
        for group in (task.Devices if task else None) or []
        if group
        for device in group.DeviceIDs or []
    ]
