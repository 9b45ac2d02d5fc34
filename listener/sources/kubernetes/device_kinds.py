"""What a device counts as. Kubernetes has no field for it, so this goes by the names that drivers choose."""

from listener.model.hardware import GPU, MIG


def resource_of(driver: str, kind: str | None) -> str:
    """`kind` is the device's `type` attribute, or its class, such as mig.nvidia.com."""
    words = (kind or "").lower().split(".")
    drives_gpus = GPU in driver.lower().split(".")
    if drives_gpus and words[0].partition("-")[0] == MIG:
        return MIG
    return GPU if drives_gpus or GPU in words else driver
