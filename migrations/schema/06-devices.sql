-- Devices: who held them, their taints, and the evictions that those cause.

-- A revision of a slice or rule stands until the next. A slice also ends when its pool moves on to a higher
-- generation without it; one that is updated a moment after its siblings does not.
CREATE OR REPLACE VIEW publication_spans AS
SELECT p.cluster, p.id, p."order", p.created_at, earlier.at AS previous_at,
    CASE WHEN earlier.at IS NULL AND p.original THEN least(p.created_at, p.at) ELSE p.at END AS since,
    least(later.at, CASE WHEN later.gone IS NOT FALSE THEN (
        SELECT min(h.at) FROM device_publications h
        WHERE h.cluster = p.cluster AND h.pool = p.pool AND h.driver = p.driver
            AND h.pool_generation > p.pool_generation AND NOT EXISTS (
                SELECT FROM device_publications n
                WHERE n.cluster = h.cluster AND n.id = h.id AND n."order" > h."order" AND n."order" <= p."order")
    ) END) AS until
FROM device_publications p
LEFT JOIN LATERAL (
    SELECT at FROM device_publications WHERE cluster = p.cluster AND id = p.id AND "order" < p."order"
    ORDER BY "order" DESC LIMIT 1
) earlier ON true
LEFT JOIN LATERAL (
    SELECT at, gone FROM device_publications WHERE cluster = p.cluster AND id = p.id AND "order" > p."order"
    ORDER BY "order" LIMIT 1
) later ON true;

CREATE OR REPLACE VIEW offered_devices AS
SELECT cluster, node, driver, pool, device, resource, lower(span) AS valid_from, upper(span) AS valid_to
FROM (
    SELECT o.cluster, o.node, o.driver, o.pool, o.device, o.resource,
        range_agg(tstzrange(p.since, CASE WHEN p.until < p.since THEN p.since ELSE p.until END)) AS spans
    FROM device_offers o JOIN publication_spans p ON p.cluster = o.cluster AND p.id = o.id AND p."order" = o."order"
    GROUP BY o.cluster, o.node, o.driver, o.pool, o.device, o.resource
) merged, unnest(spans) span;

-- A taint begins at its timeAdded, unless it is known to have come later: it was backdated, or edited in place.
-- The spans include their ends, so that one which came and went within a second of an import is kept.
CREATE OR REPLACE VIEW taint_spans AS
SELECT cluster, driver, pool, device, node, key, value, effect, rule, selector,
    coalesce(added_at, lower(span)) AS added_at, lower(span) AS valid_from, upper(span) AS valid_to
FROM (
    SELECT m.cluster, m.driver, m.pool, m.device, m.node, m.key, m.value, m.effect, m.rule, m.selector, m.added_at,
        range_agg(tstzrange(t.since, CASE WHEN p.until < t.since THEN t.since ELSE p.until END, '[]')) AS spans
    FROM device_marks m JOIN publication_spans p ON p.cluster = m.cluster AND p.id = m.id AND p."order" = m."order",
    LATERAL (SELECT CASE
        WHEN m.added_at IS NULL THEN p.since
        WHEN p.previous_at >= m.added_at AND p.since > m.added_at + interval '2 seconds' THEN p.since
        ELSE least(greatest(m.added_at, p.created_at), p.since) END AS since FROM (SELECT) once) t
    WHERE p.until IS NULL OR p.until >= p.since OR m.rule IS NOT NULL
    GROUP BY m.cluster, m.driver, m.pool, m.device, m.node, m.key, m.value, m.effect, m.rule, m.selector, m.added_at
) merged, unnest(spans) span;

-- An allocation holds its devices from placement to its end. Of a pod that was not recorded, only the claim tells.
-- A claim that was allocated anew before its pod was bound counts with its last result.
CREATE OR REPLACE VIEW grant_spans AS
SELECT home.cluster, g.allocation_id, g.node, g.claim_id, g.claim, g.request, g.driver, g.pool, g.device, g.task,
    g.device_class, g.admin_access, g.tolerations, g.requested_tolerations, g.configs, g.valid_from, g.valid_to, g.cause,
    coalesce(g.uuid, o.uuid) AS uuid, coalesce(g.model, o.model) AS model,
    CASE WHEN o.resource <> g.driver THEN o.resource ELSE g.resource END AS resource
FROM (
    SELECT g.cluster, g.allocation_id, a.node, g.claim_id, g.claim, g.request, g.driver, g.pool, g.device, g.task,
        g.device_class, g.admin_access, g.tolerations, g.requested_tolerations, g.configs, g.uuid, g.model, g.resource,
        a.placed_at AS valid_from, a.finished_at AS valid_to, coalesce(a.cause, 'none') AS cause
    FROM device_grants g JOIN allocations a ON a.cluster = g.cluster AND a.id = g.allocation_id
    LEFT JOIN device_reservations r
        ON r.cluster = g.cluster AND r.allocation_id = g.allocation_id AND r.claim_id = g.claim_id
    WHERE a.placed_at IS NOT NULL AND r.result IS NOT DISTINCT FROM g.result
    UNION ALL
    SELECT g.cluster, g.allocation_id, g.node, g.claim_id, g.claim, g.request, g.driver, g.pool, g.device, g.task,
        g.device_class, g.admin_access, g.tolerations, g.requested_tolerations, g.configs, g.uuid, g.model, g.resource,
        g.observed_at,
        (SELECT greatest(v.observed_at, g.observed_at) FROM revisions v
            WHERE v.cluster = r.cluster AND v.id = r.claim_id AND v.kind = 'ResourceClaim'
                AND (v.epoch, v.position, v.form) > (r.epoch, r.position, least(r.form, 1))
            ORDER BY v.epoch, v.position, v.form, v.digest LIMIT 1),
        NULL
    FROM device_grants g JOIN device_reservations r
        ON r.cluster = g.cluster AND r.allocation_id = g.allocation_id AND r.claim_id = g.claim_id AND r.result = g.result
    WHERE NOT EXISTS (SELECT FROM allocations a WHERE a.cluster = g.cluster AND a.id = g.allocation_id)
) g
-- Takes each row to the Citus worker that holds its cluster.
JOIN clusters home ON home.cluster = g.cluster
-- A name can pass to another card, so take what the slice said then, or else what it said first. Times of placement
-- are whole seconds.
LEFT JOIN LATERAL (
    SELECT * FROM (
        (SELECT cluster, 1 AS choice, uuid, model, resource FROM device_offers
        WHERE cluster = home.cluster AND driver = g.driver AND pool = g.pool AND device = g.device
            AND at < g.valid_from + interval '1 second'
        ORDER BY at DESC, "order" DESC LIMIT 1)
        UNION ALL
        (SELECT cluster, 2, uuid, model, resource FROM device_offers
        WHERE cluster = home.cluster AND driver = g.driver AND pool = g.pool AND device = g.device
        ORDER BY at, "order" LIMIT 1)
    ) known WHERE g.claim_id IS NOT NULL ORDER BY choice LIMIT 1
) o ON true;

CREATE OR REPLACE VIEW alloclog.devices AS
SELECT cluster, allocation_id, node, claim, request, driver, pool, device, uuid, model, tolerations,
    requested_tolerations, configs, valid_from, valid_to, resource, task, device_class
FROM grant_spans WHERE NOT admin_access;

COMMENT ON VIEW alloclog.devices IS 'A span of a device held by an allocation. Admin access holds nothing, and has no row.';
COMMENT ON COLUMN alloclog.devices.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.devices.allocation_id IS 'The allocation that held it. Several can share a device.';
COMMENT ON COLUMN alloclog.devices.node IS 'The node''s name.';
COMMENT ON COLUMN alloclog.devices.claim IS 'The ResourceClaim''s name; NULL on Nomad.';
COMMENT ON COLUMN alloclog.devices.request IS 'The claim''s request, as main or main/sub; NULL on Nomad.';
COMMENT ON COLUMN alloclog.devices.driver IS 'The DRA driver; on Nomad, the vendor.';
COMMENT ON COLUMN alloclog.devices.pool IS 'The driver''s pool; on Nomad, the node''s id.';
COMMENT ON COLUMN alloclog.devices.device IS 'The device''s name in its pool; on Nomad, its id.';
COMMENT ON COLUMN alloclog.devices.uuid IS 'The uuid that its slice gave at the time; on Nomad, its id.';
COMMENT ON COLUMN alloclog.devices.model IS 'The model or product name that its slice gave at the time; on Nomad, the device group''s name.';
COMMENT ON COLUMN alloclog.devices.tolerations IS 'The tolerations in the allocation result, which alone prevent eviction.';
COMMENT ON COLUMN alloclog.devices.requested_tolerations IS 'The tolerations that the request asked for.';
COMMENT ON COLUMN alloclog.devices.configs IS 'The configurations that apply to it, in the allocation''s order, each with source, requests, driver and parameters.';
COMMENT ON COLUMN alloclog.devices.valid_from IS 'When the allocation was placed; if the pod was not recorded, when the claim was first seen reserved for it.';
COMMENT ON COLUMN alloclog.devices.valid_to IS 'When the allocation ended, or the claim of an unrecorded pod was released; NULL while it is held.';
COMMENT ON COLUMN alloclog.devices.resource IS 'What it counts as: gpu, mig for a partition of one, else its driver, or on Nomad its type.';
COMMENT ON COLUMN alloclog.devices.task IS 'The Nomad task that it was given to.';
COMMENT ON COLUMN alloclog.devices.device_class IS 'The DeviceClass that the request named.';

-- A rule that leaves a name open stands for each device on offer that it fits. One that also selects by class or by
-- CEL can't be resolved, and is shown as it is.
CREATE OR REPLACE VIEW alloclog.device_taints AS
SELECT cluster, driver, pool, device, key, value, effect, valid_from, valid_to, node, rule, selector
FROM taint_spans WHERE rule IS NULL OR selector IS NOT NULL
UNION ALL
SELECT cluster, driver, pool, device, key, value, effect, valid_from, valid_to,
    (SELECT o.node FROM device_offers o
        WHERE o.cluster = t.cluster AND o.driver = t.driver AND o.pool = t.pool AND o.device = t.device
        ORDER BY o.at DESC, o."order" DESC LIMIT 1),
    rule, NULL
FROM taint_spans t WHERE rule IS NOT NULL AND selector IS NULL AND (driver, pool, device) IS NOT NULL
UNION ALL
SELECT t.cluster, o.driver, o.pool, o.device, t.key, t.value, t.effect, greatest(t.valid_from, o.valid_from),
    least(t.valid_to, o.valid_to), o.node, t.rule, NULL
FROM taint_spans t JOIN offered_devices o ON o.cluster = t.cluster
    AND o.driver = coalesce(t.driver, o.driver) AND o.pool = coalesce(t.pool, o.pool)
    AND o.device = coalesce(t.device, o.device)
    AND o.valid_from <= coalesce(t.valid_to, 'infinity') AND t.valid_from < coalesce(o.valid_to, 'infinity')
WHERE (t.driver IS NULL OR t.pool IS NULL OR t.device IS NULL) AND t.selector IS NULL;

COMMENT ON VIEW alloclog.device_taints IS 'A span of a taint on a device, from its ResourceSlice or a DeviceTaintRule.';
COMMENT ON COLUMN alloclog.device_taints.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.device_taints.driver IS 'The DRA driver.';
COMMENT ON COLUMN alloclog.device_taints.pool IS 'The driver''s pool.';
COMMENT ON COLUMN alloclog.device_taints.device IS 'The device''s name in its pool.';
COMMENT ON COLUMN alloclog.device_taints.key IS 'The taint''s key.';
COMMENT ON COLUMN alloclog.device_taints.value IS 'The taint''s value; empty if it has none.';
COMMENT ON COLUMN alloclog.device_taints.effect IS 'NoSchedule, NoExecute, or another, which does nothing.';
COMMENT ON COLUMN alloclog.device_taints.valid_from IS 'Its timeAdded, or when it appeared if that is known to be later.';
COMMENT ON COLUMN alloclog.device_taints.valid_to IS 'When it was seen to be lifted; NULL while it lasts.';
COMMENT ON COLUMN alloclog.device_taints.node IS 'The node that its slice names; NULL for a device on the network.';
COMMENT ON COLUMN alloclog.device_taints.rule IS 'The DeviceTaintRule''s name; NULL for a taint in the slice.';
COMMENT ON COLUMN alloclog.device_taints.selector IS 'Set for a rule that selects by class or CEL. Its devices are not known, and the names that it leaves open are NULL.';

-- As the eviction controller has it: only tolerations in the allocation count, and only those whose effect is literally
-- NoExecute. One without seconds lasts for good; of the others, the shortest counts.
CREATE OR REPLACE VIEW alloclog.device_evictions AS
SELECT g.cluster, g.allocation_id, g.driver, g.pool, g.device, t.key, t.added_at AS tainted_at,
    CASE WHEN due.at <= coalesce(t.valid_to, 'infinity') THEN due.at END AS evict_at,
    t.value, t.rule, t.valid_to AS lifted_at, due.at AS due_at, g.node, g.claim,
    CASE WHEN best.allocated THEN best.toleration END AS toleration,
    CASE WHEN NOT best.allocated THEN best.toleration END AS dropped_toleration,
    fit.certain, g.valid_to AS released_at
FROM grant_spans g
-- DISTINCT keeps the conditions inside, where they find the device's few taints by index. Citus refuses OFFSET 0 here.
CROSS JOIN LATERAL (
    SELECT DISTINCT * FROM (
        SELECT * FROM taint_spans WHERE cluster = g.cluster AND pool = g.pool AND device = g.device
        UNION ALL
        SELECT * FROM taint_spans WHERE cluster = g.cluster AND pool = g.pool AND device IS NULL
        UNION ALL
        SELECT * FROM taint_spans WHERE cluster = g.cluster AND pool IS NULL AND coalesce(device, g.device) = g.device
    ) named WHERE effect = 'NoExecute' AND coalesce(driver, g.driver) = g.driver
) t
-- A device that was allocated through a class belongs to it. Other selectors count only for a pod that was evicted.
CROSS JOIN LATERAL (
    SELECT t.selector IS NULL OR t.selector = jsonb_build_object('deviceClassName', g.device_class) AS certain
    FROM (SELECT) once
) fit
LEFT JOIN LATERAL (
    SELECT allocated, toleration, (toleration ->> 'tolerationSeconds')::bigint AS seconds
    FROM (VALUES (true, g.tolerations), (false, g.requested_tolerations)) lists (allocated, tolerations),
        jsonb_array_elements(tolerations) WITH ORDINALITY AS listed (toleration, n)
    WHERE toleration ->> 'effect' = 'NoExecute' AND coalesce(toleration ->> 'key', '') IN ('', t.key)
        AND CASE coalesce(toleration ->> 'operator', '') WHEN 'Exists' THEN true
            ELSE coalesce(toleration ->> 'operator', '') IN ('', 'Equal') AND coalesce(toleration ->> 'value', '') = t.value END
    ORDER BY allocated DESC, seconds NULLS FIRST, n LIMIT 1
) best ON true
CROSS JOIN LATERAL (
    SELECT CASE
        WHEN best.allocated IS NOT TRUE THEN greatest(t.added_at, t.valid_from, g.valid_from)
        -- The cap, 285 years, keeps the sum a time that every client can read.
        WHEN best.seconds IS NOT NULL THEN greatest(
            t.added_at + least(greatest(best.seconds, 0), 9e9)::float8 * interval '1 second', t.valid_from, g.valid_from)
    END AS at FROM (SELECT) once
) due
WHERE g.claim_id IS NOT NULL AND (fit.certain OR g.cause = 'device_taint')
    -- A pod's times are whole seconds. Within the second of its start or end, only its eviction shows that they met.
    AND CASE WHEN coalesce(g.cause, 'device_taint') = 'device_taint'
        THEN (t.valid_to < g.valid_from OR date_trunc('second', t.valid_from) > g.valid_to)
        ELSE (t.valid_to < g.valid_from + interval '1 second' OR t.valid_from >= g.valid_to) END IS NOT TRUE;

COMMENT ON VIEW alloclog.device_evictions IS 'A NoExecute taint on a device that a pod held or had admin access to. Its earliest evict_at evicts the pod, unless it has ended by then.';
COMMENT ON COLUMN alloclog.device_evictions.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.device_evictions.allocation_id IS 'The pod.';
COMMENT ON COLUMN alloclog.device_evictions.driver IS 'The DRA driver.';
COMMENT ON COLUMN alloclog.device_evictions.pool IS 'The driver''s pool.';
COMMENT ON COLUMN alloclog.device_evictions.device IS 'The device''s name in its pool.';
COMMENT ON COLUMN alloclog.device_evictions.key IS 'The taint''s key.';
COMMENT ON COLUMN alloclog.device_evictions.tainted_at IS 'The taint''s timeAdded, from which tolerations count.';
COMMENT ON COLUMN alloclog.device_evictions.evict_at IS 'When the taint evicts the pod; NULL if it is tolerated for good, or was lifted in time.';
COMMENT ON COLUMN alloclog.device_evictions.value IS 'The taint''s value; empty if it has none.';
COMMENT ON COLUMN alloclog.device_evictions.rule IS 'The DeviceTaintRule''s name; NULL for a taint in the slice.';
COMMENT ON COLUMN alloclog.device_evictions.lifted_at IS 'When the taint was seen to be lifted; NULL while it lasts.';
COMMENT ON COLUMN alloclog.device_evictions.due_at IS 'What evict_at would be had the taint not been lifted.';
COMMENT ON COLUMN alloclog.device_evictions.node IS 'The node''s name.';
COMMENT ON COLUMN alloclog.device_evictions.claim IS 'The ResourceClaim''s name.';
COMMENT ON COLUMN alloclog.device_evictions.toleration IS 'The allocated toleration that decides; NULL if none matches.';
COMMENT ON COLUMN alloclog.device_evictions.dropped_toleration IS 'If no allocated toleration matches: a requested one that would have.';
COMMENT ON COLUMN alloclog.device_evictions.certain IS 'False for a rule whose selector can''t be evaluated, which is listed because a device taint did evict the pod.';
COMMENT ON COLUMN alloclog.device_evictions.released_at IS 'When the pod let go of the device; NULL while it holds it.';
