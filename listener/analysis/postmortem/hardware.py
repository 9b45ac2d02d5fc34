"""The devices that it held, the taint that evicted it, and the zones of a node that could not align it."""

from datetime import timedelta
from decimal import Decimal

from listener.analysis.postmortem.report import Device, Eviction, Topology, Untolerated, Zone
from listener.analysis.postmortem.subject import Subject
from listener.analysis.snapshot import Snapshot
from listener.model.dialects import Dialect, Json

_TOGETHER = timedelta(minutes=1)
_MOST_OF_OTHERS = 1000


async def devices(views: Snapshot, subject: Subject) -> list[Device]:
    if subject.allocation is None:
        return []
    source = "devices WHERE cluster = $1 AND allocation_id = $2 ORDER BY driver, pool, length(device), device, claim"
    return await views.all(Device, source, subject.cluster, subject.allocation.id)


async def eviction(views: Snapshot, subject: Subject, dialect: Dialect, held: list[Device]) -> Eviction | None:
    """The taint that evicted it, or that is going to."""
    allocation, evicted = subject.allocation, subject.cause == "device_taint"
    if allocation is None or not (evicted or (held and allocation.finished_at is None)):
        return None
    # The eviction itself is better evidence than the time at which a taint was seen to be lifted.
    source = """device_evictions WHERE cluster = $1 AND allocation_id = $2 AND due_at IS NOT NULL
        AND (evict_at IS NOT NULL OR $3)
        ORDER BY due_at > $4::timestamptz + interval '2 seconds', evict_at IS NULL, NOT certain, due_at, device, key"""
    found = await views.all(Eviction, source, subject.cluster, allocation.id, evicted, allocation.finished_at)
    if not found or (allocation.finished_at and found[0].due_at > allocation.finished_at + _TOGETHER):
        return None
    first = found[0]
    place = (first.driver, first.pool, first.device, first.claim)
    device = next((d for d in held if (d.driver, d.pool, d.device, d.claim) == place), None)
    first.reason = _reason(dialect, first, device.tolerations if device else [])
    taints = dict.fromkeys((each.key, each.value) for each in found if each is first or each.evict_at)
    first.saving_tolerations = [dialect.toleration_for(key, value) for key, value in taints]
    await _measure(views, subject, first)
    return first


def _reason(dialect: Dialect, taint: Eviction, tolerations: list[Json]) -> Untolerated:
    if taint.toleration:
        return "expired"
    if taint.dropped_toleration:
        return "dropped"
    for near in tolerations:
        if near.get("key", "") in ("", taint.key):
            return "other_effect" if dialect.tolerates_value(near, taint.value) else "other_value"
    return "no_toleration"


async def _measure(views: Snapshot, subject: Subject, taint: Eviction) -> None:
    sql = """
        SELECT count(DISTINCT device) FROM device_taints
        WHERE cluster = $1 AND driver = $2 AND pool = $3 AND key = $4
            AND valid_from <= $5 AND coalesce(valid_to, $5) >= $6"""
    period = (taint.tainted_at + _TOGETHER, taint.tainted_at)
    taint.devices_tainted = await views.value(sql, subject.cluster, taint.driver, taint.pool, taint.key, *period)
    sql = f"""
        SELECT id FROM allocations
        WHERE cluster = $1 AND node = $2 AND finished_at >= $3 AND cause = 'device_taint' AND id <> $4
        ORDER BY finished_at LIMIT {_MOST_OF_OTHERS}"""
    own = subject.allocation.id if subject.allocation else None
    others = await views.rows(sql, subject.cluster, taint.node, taint.tainted_at - _TOGETHER, own)
    sql = """
        SELECT count(DISTINCT allocation_id) FROM device_evictions
        WHERE cluster = $1 AND allocation_id = ANY($2) AND key = $3
            AND evict_at IS NOT NULL AND tainted_at BETWEEN $4 AND $5"""
    period = (taint.tainted_at - _TOGETHER, taint.tainted_at + _TOGETHER)
    taint.others_evicted = await views.value(sql, subject.cluster, [row["id"] for row in others], taint.key, *period)


async def topology(views: Snapshot, subject: Subject, dialect: Dialect, document: Json) -> Topology | None:
    allocation = subject.allocation
    if not (allocation and allocation.node and subject.at and subject.cause == "rejected"):
        return None
    if not dialect.is_misaligned(allocation.message or ""):
        return None
    # The time is a whole second. Of the reports within it, the scarcest is the one that a refusal points to.
    then = """cluster = $1 AND node = $2 AND valid_from < $3::timestamptz + interval '1 second'
        AND (valid_to IS NULL OR valid_to > $3)"""
    key = (subject.cluster, allocation.node, subject.at)
    sql = f"""SELECT zone, name, min(available) AS free FROM topology_resources
        WHERE {then} AND available IS NOT NULL GROUP BY zone, name ORDER BY length(zone), zone, name"""
    zones = await views.rows(
        f"SELECT zone, type, policy, scope FROM topology_zones WHERE {then} ORDER BY valid_from DESC", *key
    )
    # Work is aligned to NUMA nodes. A socket around them, or a cache within, says nothing of that.
    numa = {row["zone"] for row in zones if row["type"] == dialect.numa_zone_type}
    free: dict[str, dict[str, Decimal]] = {}
    for row in await views.rows(sql, *key):
        if row["zone"] in numa or not numa:
            free.setdefault(row["zone"], {})[row["name"]] = row["free"]
    policy, scope = (zones[0]["policy"], zones[0]["scope"]) if zones else (None, None)
    result = Topology(allocation.node, policy, scope, None, {}, [])
    names = {name for amounts in free.values() for name in amounts}
    for task, asked in dialect.aligned_requests(document, scope) if free else []:
        wanted = {name: amount for name, amount in asked.items() if name in names}
        result.task, result.request = task, {name: _number(amount) for name, amount in wanted.items()}
        result.zones = [
            Zone(
                zone,
                {name: _number(amounts.get(name, 0)) for name in wanted or sorted(names)},
                [name for name, amount in wanted.items() if amounts.get(name, 0) < amount],
            )
            for zone, amounts in free.items()
        ]
        if result.fits_no_zone:
            break
    return result


def _number(amount: Decimal | int) -> int | float:
    return int(amount) if amount == int(amount) else float(amount)
