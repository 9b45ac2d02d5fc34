-- What allocations hold and nodes offer, and the hours that this adds up to.

-- A listener's revisions lie within its spans, so an index of the imported ones is enough unless it proved no span.
-- The last resort reads the whole table, so a cluster that has stored nothing yet is told by the index of ages first.
CREATE OR REPLACE VIEW alloclog.recordings AS
SELECT c.cluster,
    CASE WHEN EXISTS (SELECT FROM leases l WHERE l.cluster = c.cluster AND alive_until > now() AND problem IS NULL) THEN now()
    ELSE least(now(), coalesce(greatest(
        (SELECT max(observed_at) FROM revisions r WHERE r.cluster = c.cluster AND NOT live),
        (SELECT max(to_at) FROM spans s WHERE s.cluster = c.cluster)
    ), CASE WHEN (SELECT max(stored_at) FROM revisions r WHERE r.cluster = c.cluster) IS NOT NULL
        THEN (SELECT max(observed_at) FROM revisions r WHERE r.cluster = c.cluster) END)) END AS recorded_until
FROM clusters c;

COMMENT ON VIEW alloclog.recordings IS 'A recorded cluster, with the end of its recording.';
COMMENT ON COLUMN alloclog.recordings.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.recordings.recorded_until IS 'Now while a listener is connected; else the end of its coverage, or the newest time that was imported. Hours and durations stop here.';

CREATE OR REPLACE FUNCTION shares(own tstzrange, spans tstzrange[])
RETURNS TABLE (valid_from timestamptz, valid_to timestamptz, holders numeric) LANGUAGE sql IMMUTABLE STRICT ROWS 1 AS $$
    SELECT at, lead(at, 1, upper(own)) OVER (ORDER BY at), sum(sum(step)) OVER (ORDER BY at)
    FROM unnest(spans) span, LATERAL (VALUES (lower(span * own), 1::bigint), (upper(span * own), -1)) edge (at, step)
    WHERE at <@ own GROUP BY at HAVING sum(step) <> 0
$$;

COMMENT ON FUNCTION shares IS 'Cuts one holder''s span wherever the number of holders changes. The spans include its own.';

CREATE OR REPLACE VIEW device_holders AS
SELECT g.cluster, g.allocation_id, g.id, g.claim_id, g.driver, g.pool, g.device, g.observed_at
FROM device_grants g JOIN device_reservations r
    ON r.cluster = g.cluster AND r.allocation_id = g.allocation_id AND r.claim_id = g.claim_id AND r.result = g.result
WHERE NOT g.admin_access;

-- Each DRA device of a pod as a resource, with the spans of all who held it meanwhile. Only the pods of one claim, or
-- claims with a share each, hold a device together, so its whole history need not be searched. The grants just before
-- and after are looked at too, since an end can be dated later than the next start.
CREATE OR REPLACE VIEW claimed_devices AS
SELECT d.cluster, d.allocation_id, jsonb_build_object(
    'name', (SELECT min(g.resource) FROM grant_spans g WHERE g.cluster = d.cluster AND g.allocation_id = d.allocation_id
        AND (g.driver, g.pool, g.device) = (d.driver, d.pool, d.device)),
    'unit', 'count', 'amount', 1, 'provider_id', d.driver,
    'items', jsonb_build_array(d.pool || '/' || d.device),
    'holders', ARRAY(
        SELECT tstzrange(a.placed_at, a.finished_at)
        FROM (
            SELECT cluster, allocation_id, id FROM device_grants
            WHERE cluster = d.cluster AND driver = d.driver AND pool = d.pool AND device = d.device AND claim_id = d.claim_id
            UNION
            SELECT cluster, allocation_id, id FROM device_grants
            WHERE cluster = d.cluster AND driver = d.driver AND pool = d.pool AND device = d.device AND shareable
            UNION
            (SELECT cluster, allocation_id, id FROM device_grants
            WHERE cluster = d.cluster AND driver = d.driver AND pool = d.pool AND device = d.device
                AND (observed_at, allocation_id) <= (d.observed_at, d.allocation_id)
            ORDER BY observed_at DESC, allocation_id DESC, id DESC LIMIT 4)
            UNION
            (SELECT cluster, allocation_id, id FROM device_grants
            WHERE cluster = d.cluster AND driver = d.driver AND pool = d.pool AND device = d.device
                AND (observed_at, allocation_id) >= (d.observed_at, d.allocation_id)
            ORDER BY observed_at, allocation_id, id LIMIT 4)
        ) near
        JOIN allocations a ON a.cluster = near.cluster AND a.id = near.allocation_id
        JOIN device_holders g ON g.cluster = near.cluster AND g.allocation_id = near.allocation_id AND g.id = near.id
        WHERE a.placed_at < coalesce(pod.finished_at, 'infinity')
            AND (a.finished_at IS NULL OR a.finished_at > greatest(a.placed_at, pod.placed_at))
    )::text) AS resource
FROM device_holders d JOIN allocations pod ON pod.cluster = d.cluster AND pod.id = d.allocation_id;

-- A pod's DRA devices are known apart from the pod, and join its list here. Each step reads allocations in its own
-- FROM and none is a union, so that a join or a condition on the view reaches the indexes, on Citus too.
-- Citus also needs every function in FROM to be immutable, which jsonb_to_recordset is not.
CREATE OR REPLACE VIEW held_resources AS
SELECT a.cluster, a.id AS allocation_id, a.namespace, a.job, a.labels, a.state, a.restarts, a.node, a.node_id,
    a.placed_at, a.finished_at, a.end_inferred, r AS resource, r ->> 'name' AS name, r ->> 'unit' AS unit,
    (r -> 'amount')::numeric AS amount,
    greatest(a.placed_at, 'epoch'::timestamptz + (r -> 'since')::bigint * interval '1 microsecond') AS valid_from,
    least(a.finished_at, 'epoch'::timestamptz + (r -> 'until')::bigint * interval '1 microsecond') AS valid_to,
    CASE WHEN r ? 'shared' THEN ARRAY(
        SELECT tstzrange(o.placed_at, o.finished_at)
        FROM allocations o JOIN holdings h ON h.cluster = o.cluster AND h.allocation_id = o.id
        WHERE o.cluster = a.cluster AND (o.node = a.node OR o.node IS NULL) AND o.node_id = a.node_id
            AND (o.finished_at IS NULL OR o.finished_at > greatest(a.placed_at, o.placed_at))
            AND o.placed_at < coalesce(a.finished_at, 'infinity')
            AND h.resources @> jsonb_build_array(jsonb_build_object(
                'shared', true, 'reservations', r -> 'reservations',
                'disk', jsonb_build_object('persistence', r -> 'disk' -> 'persistence')))
    ) ELSE (r ->> 'holders')::tstzrange[] END AS holders,
    a.cause, a.job_kind, a.started_at
FROM (
    SELECT a.*,
        coalesce((SELECT h.resources FROM holdings h WHERE h.cluster = a.cluster AND h.allocation_id = a.id), '[]')
        || CASE WHEN EXISTS (SELECT FROM device_grants g WHERE g.cluster = a.cluster AND g.allocation_id = a.id) THEN (
            SELECT coalesce(jsonb_agg(d.resource), '[]') FROM claimed_devices d
            WHERE d.cluster = a.cluster AND d.allocation_id = a.id
        ) ELSE '[]' END AS resources
    FROM allocations a WHERE a.placed_at IS NOT NULL
) a, jsonb_array_elements(a.resources) r;

CREATE OR REPLACE VIEW alloclog.resources AS
SELECT r.cluster, r.allocation_id, r.resource ->> 'task' AS task, r.name, r.unit,
    CASE WHEN s.holders > 1 THEN trim_scale(r.amount / s.holders) ELSE r.amount END AS amount,
    (r.resource -> 'limit')::numeric AS limit_amount,
    CASE WHEN r.name = 'cpu' THEN CASE WHEN r.unit = 'cores' THEN r.amount ELSE coalesce(
        (r.resource -> 'cores')::numeric, trim_scale(r.amount / coalesce(
        (SELECT o.mhz_per_core FROM offers o
            WHERE o.cluster = r.cluster AND o.node_id = r.node_id AND o.mhz_per_core IS NOT NULL
                AND o.observed_at <= r.valid_from
            ORDER BY o.observed_at DESC, o.mhz_per_core DESC LIMIT 1),
        (SELECT o.mhz_per_core FROM offers o
            WHERE o.cluster = r.cluster AND o.node_id = r.node_id AND o.mhz_per_core IS NOT NULL
            ORDER BY o.observed_at, o.mhz_per_core LIMIT 1)))) END END AS cores,
    r.resource -> 'ranges' AS ranges, r.resource -> 'items' AS items, r.resource -> 'reservations' -> -1 ->> 'role' AS role,
    coalesce(r.resource -> 'reservations', '[]') AS reservations, r.resource ->> 'allocation_role' AS allocation_role,
    r.resource ? 'revocable' AS revocable, r.resource ? 'shared' OR coalesce(s.holders > 1, false) AS shared,
    r.resource ->> 'provider_id' AS provider_id,
    coalesce(s.valid_from, r.valid_from) AS valid_from, coalesce(s.valid_to, r.valid_to) AS valid_to,
    r.resource -> 'disk' AS disk, r.resource ->> 'problem' AS problem,
    r.namespace, r.job, r.labels, r.state, r.restarts, r.node, r.placed_at, r.finished_at,
    -- Silence on a stream that was being followed proves it alive, up to the gap in which it vanished.
    CASE WHEN r.end_inferred THEN least(r.finished_at, greatest(
        r.placed_at,
        (SELECT max(v.observed_at) FROM revisions v
            WHERE v.cluster = r.cluster AND v.id = r.allocation_id AND v.observed_at < r.finished_at),
        (SELECT min(g.to_at) FROM proofs g
            WHERE g.cluster = r.cluster AND g.to_at < r.finished_at AND g.next_at > r.finished_at - interval '1 minute')
    )) END AS inferred_from,
    r.cause,
    CASE WHEN r.started_at IS NULL OR r.job_kind IN ('batch', 'sysbatch', 'Job', 'CronJob', 'Task') THEN false
        WHEN r.job_kind IN ('service', 'system', 'Deployment', 'ReplicaSet', 'StatefulSet', 'DaemonSet') THEN true
        ELSE (SELECT v.document @> '{"spec": {"restartPolicy": "Always"}}' FROM alloclog.allocations v
            WHERE v.cluster = r.cluster AND v.id = r.allocation_id) IS TRUE END AS served
FROM held_resources r
LEFT JOIN LATERAL shares(
    CASE WHEN r.valid_from < coalesce(r.valid_to, 'infinity') THEN tstzrange(r.valid_from, r.valid_to) END, r.holders
) s ON true
WHERE r.valid_from < coalesce(r.valid_to, 'infinity') OR NOT r.resource ?| '{since, until}';

COMMENT ON VIEW alloclog.resources IS 'A span of a resource that an allocation held. Amounts that overlap in time can be summed.';
COMMENT ON COLUMN alloclog.resources.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.resources.allocation_id IS 'The allocation.';
COMMENT ON COLUMN alloclog.resources.task IS 'The task; NULL for what the allocation holds as a whole, or beyond its tasks.';
COMMENT ON COLUMN alloclog.resources.name IS 'cpu, memory, disk, gpu, ports, or as the scheduler gives it.';
COMMENT ON COLUMN alloclog.resources.unit IS 'cores, mhz, bytes or count.';
COMMENT ON COLUMN alloclog.resources.amount IS 'What was set aside for it. Of ranges and sets, the number of values; of something shared, its share.';
COMMENT ON COLUMN alloclog.resources.limit_amount IS 'The most that it may use; NULL if no limit is set.';
COMMENT ON COLUMN alloclog.resources.cores IS 'CPU in cores on any scheduler; NULL for other resources, and on a Nomad node that was never seen.';
COMMENT ON COLUMN alloclog.resources.ranges IS 'Inclusive ranges, such as ports: [[begin, end], …].';
COMMENT ON COLUMN alloclog.resources.items IS 'The members of a set, the ids of devices, or the numbers of Nomad''s reserved cores.';
COMMENT ON COLUMN alloclog.resources.role IS 'The role that it is reserved for; NULL if unreserved.';
COMMENT ON COLUMN alloclog.resources.reservations IS 'The reservation stack, the current one last: type (static or dynamic), role, principal, labels.';
COMMENT ON COLUMN alloclog.resources.allocation_role IS 'The Mesos role that is charged for it.';
COMMENT ON COLUMN alloclog.resources.revocable IS 'Whether it can be taken back.';
COMMENT ON COLUMN alloclog.resources.shared IS 'A shareable volume, or a device that others held in this span too.';
COMMENT ON COLUMN alloclog.resources.provider_id IS 'What supplies it: a Mesos resource provider, a device plugin''s resource name, a DRA driver, or Nomad''s vendor/type/model.';
COMMENT ON COLUMN alloclog.resources.valid_from IS 'The placement, a resize, or a change in the number of holders.';
COMMENT ON COLUMN alloclog.resources.valid_to IS 'The next of those, or the allocation''s end; NULL while it is held.';
COMMENT ON COLUMN alloclog.resources.disk IS 'A Mesos disk''s persistence, volume and source.';
COMMENT ON COLUMN alloclog.resources.problem IS 'Why it is invalid, in which case it has no amount; else NULL.';
COMMENT ON COLUMN alloclog.resources.namespace IS 'The allocation''s namespace.';
COMMENT ON COLUMN alloclog.resources.job IS 'The allocation''s job.';
COMMENT ON COLUMN alloclog.resources.labels IS 'The allocation''s labels.';
COMMENT ON COLUMN alloclog.resources.state IS 'The allocation''s state.';
COMMENT ON COLUMN alloclog.resources.restarts IS 'The allocation''s restarts.';
COMMENT ON COLUMN alloclog.resources.node IS 'The allocation''s node.';
COMMENT ON COLUMN alloclog.resources.placed_at IS 'When the allocation got its node.';
COMMENT ON COLUMN alloclog.resources.finished_at IS 'When the allocation ended. A condition on this is quick; one on valid_to is not.';
COMMENT ON COLUMN alloclog.resources.inferred_from IS 'If the allocation''s end is inferred, when it was last known to be there.';
COMMENT ON COLUMN alloclog.resources.cause IS 'The allocation''s cause.';
COMMENT ON COLUMN alloclog.resources.served IS 'Whether the allocation is a service, which is meant to keep running, and has started.';

-- Revisions are dated as in the view nodes. One that shows no resources leaves those before it standing.
CREATE OR REPLACE VIEW offer_spans AS
SELECT cluster, node_id, node, resources, mhz_per_core, tstzrange(at, lead(at) OVER w) AS span, first_placed
FROM (
    SELECT *, (node, resources, mhz_per_core)
        IS DISTINCT FROM (lag(node) OVER w, lag(resources) OVER w, lag(mhz_per_core) OVER w) AS changed
    FROM (
        SELECT cluster, node_id, node, "order", gone, resources, mhz_per_core, max(at) OVER w AS at,
            min(first_placed) OVER w AS first_placed
        FROM (
            SELECT cluster, node_id, "order", s.node, s.gone, o.resources, o.mhz_per_core,
                CASE WHEN s.changed_at > coalesce(lag(s.changed_at) OVER w, '-infinity')
                    OR (s.changed_at = lag(s.changed_at) OVER w AND s.conditions <> lag(s.conditions) OVER w)
                THEN s.changed_at ELSE s.observed_at END AS at,
                -- Once for each node. Citus can plan this subquery only here, beside the tables.
                CASE WHEN s.node IS DISTINCT FROM lag(s.node) OVER w THEN (
                    SELECT min(a.placed_at) FROM allocations a
                    WHERE a.cluster = s.cluster AND a.node = s.node AND a.node_id = s.node_id) END AS first_placed
            FROM node_states s LEFT JOIN offers o USING (cluster, node_id, "order")
            WINDOW w AS (PARTITION BY cluster, node_id ORDER BY "order")
        ) dated WINDOW w AS (PARTITION BY cluster, node_id ORDER BY "order")
    ) ordered WHERE gone OR resources IS NOT NULL WINDOW w AS (PARTITION BY cluster, node_id ORDER BY "order")
) compared WHERE changed WINDOW w AS (PARTITION BY cluster, node_id ORDER BY "order");

CREATE OR REPLACE VIEW offered_resources AS
SELECT cluster, node_id, node, r.name, r.unit, coalesce(r.capacity, r.amount) AS capacity, r.amount AS allocatable,
    lower(span) AS valid_from, upper(span) AS valid_to,
    CASE WHEN r.name = 'cpu' THEN
        CASE WHEN r.unit = 'cores' THEN r.amount ELSE trim_scale(round(r.amount / speed, 6)) END END AS cores,
    r.ranges, r.items, r.reservations -> -1 ->> 'role' AS role, coalesce(r.reservations, '[]') AS reservations,
    r.revocable IS TRUE AS revocable, r.shared IS TRUE AS shared, r.provider_id, r.disk, r.problem,
    -- A node that is first seen with work on it has been there since that work was placed.
    CASE WHEN lower(span) = first_seen THEN least(first_seen, first_placed) ELSE lower(span) END AS counted_from
FROM (
    SELECT cluster, node_id, node, resource, speed, range_agg(span) AS spans, min(first_placed) AS first_placed,
        min(min(lower(span))) OVER (PARTITION BY cluster, node_id) AS first_seen
    FROM (
        -- Two resources can be alike in all, such as disks.
        SELECT cluster, node_id, node, span, resource, CASE WHEN resource ->> 'unit' = 'mhz' THEN mhz_per_core END AS speed,
            row_number() OVER (PARTITION BY cluster, node_id, node, span, resource) AS copy, first_placed
        FROM offer_spans, jsonb_array_elements(resources) resource
    ) listed GROUP BY cluster, node_id, node, resource, speed, copy
) merged, unnest(spans) span, jsonb_to_record(resource) AS r (
    name text, unit text, amount numeric, capacity numeric, ranges jsonb, items jsonb, reservations jsonb,
    revocable boolean, shared boolean, provider_id text, disk jsonb, problem text);

CREATE OR REPLACE VIEW alloclog.node_resources AS
SELECT * FROM offered_resources
UNION ALL
SELECT cluster, node, node, resource, 'count', 1, 1, valid_from, valid_to, NULL, NULL,
    jsonb_build_array(pool || '/' || device), NULL, '[]', false, false, driver, NULL, NULL, valid_from
FROM offered_devices;

COMMENT ON VIEW alloclog.node_resources IS 'A span of a resource that a node had. Each DRA device has a row of its own.';
COMMENT ON COLUMN alloclog.node_resources.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.node_resources.node_id IS 'The node''s id; NULL for a device that belongs to no one node.';
COMMENT ON COLUMN alloclog.node_resources.node IS 'The node''s name.';
COMMENT ON COLUMN alloclog.node_resources.name IS 'cpu, memory, disk, gpu, ports, or as the scheduler gives it.';
COMMENT ON COLUMN alloclog.node_resources.unit IS 'cores, mhz, bytes or count.';
COMMENT ON COLUMN alloclog.node_resources.capacity IS 'All that the node has.';
COMMENT ON COLUMN alloclog.node_resources.allocatable IS 'What allocations can get: less what is kept for the system, and unhealthy devices.';
COMMENT ON COLUMN alloclog.node_resources.valid_from IS 'When the node first showed it.';
COMMENT ON COLUMN alloclog.node_resources.valid_to IS 'When it changed or the node was removed; NULL while it stands.';
COMMENT ON COLUMN alloclog.node_resources.cores IS 'Allocatable CPU in cores on any scheduler; NULL for other resources.';
COMMENT ON COLUMN alloclog.node_resources.ranges IS 'Inclusive ranges, such as ports: [[begin, end], …].';
COMMENT ON COLUMN alloclog.node_resources.items IS 'The members of a set, or the ids of devices.';
COMMENT ON COLUMN alloclog.node_resources.role IS 'The role that it is reserved for; NULL if unreserved.';
COMMENT ON COLUMN alloclog.node_resources.reservations IS 'The reservation stack, the current one last: type (static or dynamic), role, principal, labels.';
COMMENT ON COLUMN alloclog.node_resources.revocable IS 'Whether it can be taken back.';
COMMENT ON COLUMN alloclog.node_resources.shared IS 'Whether it is a shareable volume.';
COMMENT ON COLUMN alloclog.node_resources.provider_id IS 'What supplies it: a Mesos resource provider, a device plugin''s resource name, a DRA driver, or Nomad''s vendor/type/model.';
COMMENT ON COLUMN alloclog.node_resources.disk IS 'A Mesos disk''s persistence, volume and source.';
COMMENT ON COLUMN alloclog.node_resources.problem IS 'Why it is invalid, in which case it has no amount; else NULL.';
COMMENT ON COLUMN alloclog.node_resources.counted_from IS 'When it begins to count as capacity: valid_from, or for what the node had when it was first seen, the placement of its first allocation if that is earlier.';

-- Usage. The conditions on placed_at and finished_at repeat those on the span, and let an index do the work.
-- The ends of the recordings are read as one JSON object, so that they are worked out once and not for each row.

-- A step is turned into seconds, so that a day has 24 hours in any time zone, as it does for date_bin.
CREATE OR REPLACE FUNCTION alloclog.steps(start timestamptz, till timestamptz, origin timestamptz, step interval)
RETURNS SETOF timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT generate_series(
        coalesce(date_bin(step, start, coalesce(origin, 'epoch')), start),
        CASE WHEN step IS NULL THEN start ELSE greatest(start, till - interval '1 microsecond') END,
        make_interval(secs => coalesce(extract(epoch FROM step), 1)))
$$;

COMMENT ON FUNCTION alloclog.steps IS 'The starts of the steps, counted from origin, that a span touches; without a step, its own start.';

CREATE OR REPLACE FUNCTION alloclog.usage_spans(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, step interval DEFAULT NULL,
    clusters text[] DEFAULT NULL, allocation_ids text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, allocation_id text, namespace text, job text, labels jsonb, state text, name text, unit text,
    unit_hours numeric, inferred_hours numeric, wasted_hours numeric, node text, role text, at timestamptz,
    placed_at timestamptz, finished_at timestamptz
) LANGUAGE sql STABLE AS $$
    SELECT cluster, allocation_id, namespace, job, labels, state, name, unit,
        amount * extract(epoch FROM till - start) / 3600,
        CASE WHEN inferred_from < till
            THEN amount * extract(epoch FROM till - greatest(start, inferred_from)) / 3600 ELSE 0 END,
        CASE WHEN in_vain THEN amount * extract(epoch FROM till - start) / 3600
            WHEN failing IS NULL THEN 0
            ELSE amount * (SELECT coalesce(extract(epoch FROM sum(upper(run) - lower(run))), 0)
                FROM unnest(failing * tstzmultirange(tstzrange(start, till))) run) / 3600 END,
        node, role, at, placed_at, finished_at
    FROM (
        SELECT *, greatest(valid_from, at) AS start,
            least(valid_to, at + make_interval(secs => extract(epoch FROM step))) AS till
        FROM (
            SELECT r.cluster, r.allocation_id, r.namespace, r.job, r.labels, r.state, r.name, r.node, r.inferred_from,
                r.placed_at, r.finished_at, CASE WHEN r.name = 'cpu' THEN 'cores' ELSE r.unit END AS unit,
                CASE WHEN r.name = 'cpu' THEN r.cores ELSE r.amount END AS amount,
                coalesce(r.allocation_role, r.role) AS role, greatest(r.valid_from, since) AS valid_from,
                greatest(least(coalesce(r.valid_to,
                    ((SELECT jsonb_object_agg(cluster, recorded_until) FROM alloclog.recordings) ->> r.cluster)::timestamptz
                ), until), r.valid_from, since) AS valid_to,
                -- What a service did before the platform failed it was of use. A batch job has to start again.
                CASE WHEN r.state NOT IN ('failed', 'lost') THEN false
                    WHEN r.state = 'lost' OR r.cause IN (SELECT cause FROM alloclog.causes WHERE blame = 'platform')
                    THEN NOT r.served ELSE true END AS in_vain,
                CASE WHEN r.restarts > 0 THEN (
                    SELECT range_agg(tstzrange(t.started_at, t.finished_at)) FROM alloclog.task_runs t
                    WHERE t.cluster = r.cluster AND t.allocation_id = r.allocation_id AND t.state = 'failed'
                        AND t.started_at < t.finished_at AND t.task = coalesce(r.task, t.task)
                        AND CASE WHEN t.cause IN (SELECT cause FROM alloclog.causes WHERE blame = 'platform')
                            THEN NOT r.served ELSE true END) END AS failing
            FROM alloclog.resources r
            WHERE r.amount IS NOT NULL AND (clusters IS NULL OR r.cluster = ANY (clusters))
                AND (allocation_ids IS NULL OR r.allocation_id = ANY (allocation_ids))
                AND (since IS NULL OR r.finished_at IS NULL OR r.finished_at > since)
                AND (until IS NULL OR r.placed_at < until)
                AND (since IS NULL OR since < coalesce(r.valid_to,
                    ((SELECT jsonb_object_agg(cluster, recorded_until) FROM alloclog.recordings) ->> r.cluster)::timestamptz))
                AND (until IS NULL OR r.valid_from < until)
                AND (since < until) IS NOT FALSE
            OFFSET 0
        ) clipped, alloclog.steps(valid_from, valid_to, since, step) at
    ) cut
$$;

COMMENT ON FUNCTION alloclog.usage_spans IS 'Each span in resources, clipped to the period and cut into steps if one is given, with its hours; of all clusters and allocations, or of those given. at is the start of its step. CPU is in cores; its hours are NULL on a Nomad node that was never seen.';

-- The planner takes every list to hold 100 resources, so a server with JIT would compile even the smallest query.
CREATE OR REPLACE FUNCTION alloclog.usage("from" timestamptz DEFAULT NULL, "to" timestamptz DEFAULT NULL) RETURNS TABLE (
    cluster text, allocation_id text, namespace text, job text, labels jsonb, state text, name text, unit text,
    unit_hours numeric, inferred_hours numeric, wasted_hours numeric
) LANGUAGE sql STABLE SET jit = off AS $$
    SELECT cluster, allocation_id, namespace, job, labels, state, name, unit, trim_scale(round(sum(unit_hours), 12)),
        trim_scale(round(sum(inferred_hours), 12)), trim_scale(round(sum(wasted_hours), 12))
    FROM alloclog.usage_spans("from", "to")
    GROUP BY allocation_id, name, cluster, unit, namespace, job, state, labels
$$;

COMMENT ON FUNCTION alloclog.usage IS 'For each allocation and resource: the amount times the hours held within the period, CPU in cores; the part that rests on an inferred end; and the part that failed work held. What has not ended counts up to the end of the recording.';

-- Before its first state a node counts as ready.
CREATE OR REPLACE VIEW node_readiness AS
SELECT cluster, node_id, valid_from, valid_to, ready FROM alloclog.nodes
UNION ALL
SELECT cluster, node_id, NULL, min(valid_from), NULL FROM alloclog.nodes GROUP BY cluster, node_id;

CREATE OR REPLACE FUNCTION alloclog.capacity_spans(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, step interval DEFAULT NULL
) RETURNS TABLE (
    cluster text, node text, name text, unit text, ready boolean, unit_hours numeric, at timestamptz
) LANGUAGE sql STABLE AS $$
    SELECT cluster, node, name, unit, ready,
        amount * extract(epoch FROM
            least(till, at + make_interval(secs => extract(epoch FROM step))) - greatest(start, at)) / 3600,
        at
    FROM (
        SELECT r.cluster, r.node, r.name, CASE WHEN r.name = 'cpu' THEN 'cores' ELSE r.unit END AS unit,
            CASE WHEN r.name = 'cpu' THEN r.cores ELSE r.allocatable END AS amount, n.ready IS NOT FALSE AS ready,
            greatest(r.counted_from, n.valid_from, since) AS start,
            least(coalesce(least(r.valid_to, n.valid_to),
                ((SELECT jsonb_object_agg(cluster, recorded_until) FROM alloclog.recordings) ->> r.cluster)::timestamptz
            ), until) AS till
        FROM alloclog.node_resources r LEFT JOIN (
            SELECT cluster, node_id, valid_from, valid_to, ready FROM alloclog.nodes
            UNION ALL
            SELECT cluster, node_id, NULL, min(valid_from), NULL FROM alloclog.nodes GROUP BY cluster, node_id
        ) n ON n.cluster = r.cluster AND n.node_id = r.node_id
        WHERE NOT r.revocable AND r.allocatable IS NOT NULL
        OFFSET 0
    ) clipped, alloclog.steps(start, till, since, step) at
    WHERE start < till
$$;

COMMENT ON FUNCTION alloclog.capacity_spans IS 'What each node could allocate within the period, in unit-hours with CPU in cores, cut into steps as in usage_spans, and whether the node was ready. Revocable resources are left out.';
