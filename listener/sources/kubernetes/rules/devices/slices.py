"""ResourceSlices and DeviceTaintRules: the devices on offer, and their taints."""

from collections.abc import Iterable

import msgspec

from listener.model.dossier import Extraction
from listener.model.entries import Form
from listener.model.hardware import Offer, Publication, Taint
from listener.model.times import from_text, latest
from listener.sources.kubernetes.rules.devices import payloads
from listener.sources.kubernetes.rules.devices.payloads import resource_of
from listener.sources.kubernetes.rules.payloads import Metadata
from listener.streams.values import integer

_decode_slice = msgspec.json.Decoder(payloads.Slice).decode
_decode_rule = msgspec.json.Decoder(payloads.Rule).decode
_MODEL = ("productname", "model", "modelname", "product")


def extract_slice(out: Extraction) -> None:
    if _is_gone(out):
        return
    item = _decode_slice(out.revision.payload)
    spec = item.spec or payloads.SliceSpec()
    devices = {device.name: device.basic or device for device in spec.devices or [] if device.name}
    published = _publish(out, item.metadata, (taint for device in devices.values() for taint in device.taints or []))
    if not (spec.driver and spec.pool and spec.pool.name):
        return
    driver, pool = spec.driver, spec.pool.name
    published.driver, published.pool, published.pool_generation = driver, pool, integer(spec.pool.generation)
    for name, device in devices.items():
        node, texts = device.node_name or spec.node_name or None, _texts(device)
        offer = Offer(
            id=published.id,
            order=out.order,
            device=name,
            rank=out.last,
            at=published.at,
            driver=driver,
            pool=pool,
            node=node,
            resource=resource_of(driver, texts.get("type")),
            uuid=texts.get("uuid"),
            model=next((texts[key] for key in _MODEL if key in texts), None),
        )
        out.rows.append(offer)
        for taint in device.taints or []:
            _taint(out, taint, driver, pool, name).node = node


def extract_rule(out: Extraction) -> None:
    if _is_gone(out):
        return
    rule = _decode_rule(out.revision.payload)
    spec = rule.spec or payloads.RuleSpec()
    _publish(out, rule.metadata, [spec.taint] if spec.taint else [])
    # An absent selector matches nothing; an empty one, everything.
    if spec.taint and (selector := spec.device_selector):
        row = _taint(out, spec.taint, selector.driver, selector.pool, selector.device)
        further = {"deviceClassName": selector.device_class_name, "selectors": selector.selectors}
        row.rule = rule.metadata.name or out.revision.id
        row.selector = {name: value for name, value in further.items() if value} or None


def _is_gone(out: Extraction) -> bool:
    revision = out.revision
    if gone := revision.form >= Form.DELETED:
        out.expect(None, None)
        out.rows.append(Publication(id=revision.id, order=out.order, rank=out.last, at=revision.observed_at, gone=True))
    return gone


def _publish(out: Extraction, metadata: Metadata, taints: Iterable[payloads.Taint]) -> Publication:
    revision = out.revision
    out.expect(None, metadata.name)
    # A saved slice may show no time of change but its taints'.
    added = [] if revision.live else [from_text(taint.time_added) for taint in taints]
    row = Publication(
        id=revision.id,
        order=out.order,
        rank=out.last,
        at=latest(revision.observed_at, *added) or 0,
        gone=False,
        created_at=from_text(metadata.creation_timestamp),
        original=metadata.generation == 1,
    )
    out.rows.append(row)
    return row


def _taint(out: Extraction, taint: payloads.Taint, driver: str | None, pool: str | None, device: str | None) -> Taint:
    row = Taint(
        id=out.revision.id,
        order=out.order,
        number=len(out.rows),
        driver=driver,
        pool=pool,
        device=device,
        key=taint.key or "",
        value=taint.value or "",
        effect=taint.effect or "",
        added_at=from_text(taint.time_added),
    )
    out.rows.append(row)
    return row


def _texts(device: payloads.Traits) -> dict[str, str]:
    """The attributes that are text. A name may carry a domain, as in gpu.nvidia.com/uuid."""
    attributes = (device.attributes or {}).items()
    return {name.rpartition("/")[2].lower(): value.string for name, value in attributes if value and value.string}
