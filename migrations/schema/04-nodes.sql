-- Nodes and their NUMA zones over time.

CREATE OR REPLACE VIEW alloclog.nodes AS
WITH dated AS (
    SELECT *, count(labels) OVER w AS labelled,
        -- The payload's time dates this state if it moved on, or if the conditions changed within its second.
        CASE WHEN changed_at > coalesce(lag(changed_at) OVER w, '-infinity')
            OR (changed_at = lag(changed_at) OVER w AND conditions <> lag(conditions) OVER w)
        THEN changed_at ELSE observed_at END AS at
    FROM node_states WINDOW w AS (PARTITION BY cluster, node_id ORDER BY "order")
), filled AS (
    SELECT cluster, node_id, node, "order", gone, ready, schedulable, conditions, taints,
        first_value(labels) OVER (PARTITION BY cluster, node_id, labelled ORDER BY "order") AS labels,
        max(at) OVER (PARTITION BY cluster, node_id ORDER BY "order") AS at
    FROM dated
), compared AS (
    SELECT *, jsonb_build_array(gone, ready, schedulable, conditions, taints, labels) IS DISTINCT FROM
        lag(jsonb_build_array(gone, ready, schedulable, conditions, taints, labels))
            OVER (PARTITION BY cluster, node_id ORDER BY "order") AS changed
    FROM filled
), spans AS (
    SELECT *, lead(at) OVER (PARTITION BY cluster, node_id ORDER BY "order") AS until FROM compared WHERE changed
)
SELECT cluster, node_id, node, at AS valid_from, until AS valid_to, ready, schedulable, conditions,
    coalesce(labels, '{}') AS labels, coalesce(taints, '[]') AS taints
FROM spans WHERE NOT gone AND until IS DISTINCT FROM at;

COMMENT ON VIEW alloclog.nodes IS 'A span of time in which a node''s state stayed the same.';
COMMENT ON COLUMN alloclog.nodes.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.nodes.node_id IS 'Nomad''s node id, or the Mesos agent''s; on Kubernetes, the node''s name.';
COMMENT ON COLUMN alloclog.nodes.node IS 'The node''s name.';
COMMENT ON COLUMN alloclog.nodes.valid_from IS 'The start of the span.';
COMMENT ON COLUMN alloclog.nodes.valid_to IS 'Its end; NULL while it lasts.';
COMMENT ON COLUMN alloclog.nodes.ready IS 'Whether the scheduler took it to be up.';
COMMENT ON COLUMN alloclog.nodes.schedulable IS 'False if cordoned, ineligible or draining.';
COMMENT ON COLUMN alloclog.nodes.conditions IS 'Each condition''s status; on Nomad and Mesos, the node''s status and whether it drains.';
COMMENT ON COLUMN alloclog.nodes.labels IS 'Its labels; on Nomad its meta, datacenter, class and pool; on Mesos its attributes, region and zone.';
COMMENT ON COLUMN alloclog.nodes.taints IS 'Its taints, on Kubernetes.';

CREATE OR REPLACE VIEW alloclog.node_names AS SELECT DISTINCT cluster, node_id, node FROM node_states WHERE node IS NOT NULL;

COMMENT ON VIEW alloclog.node_names IS 'A name that a node has had. The view nodes is quick for a node_id, and slow for a name.';
COMMENT ON COLUMN alloclog.node_names.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.node_names.node_id IS 'The node, in nodes.';
COMMENT ON COLUMN alloclog.node_names.node IS 'Its name.';

-- An object that a list finds gone may have been replaced long before, and must not end its successor.
CREATE OR REPLACE VIEW topology_spans AS
SELECT cluster, node, policy, scope, attributes, zones, tstzrange(since, lead(since) OVER w) AS span
FROM (
    SELECT *, max(CASE WHEN id IS DISTINCT FROM previous_id THEN least(original_at, at) ELSE at END) OVER w AS since
    FROM (SELECT *, lag(id) OVER w AS previous_id FROM topologies WINDOW w AS (PARTITION BY cluster, node ORDER BY "order")) t
    WHERE zones IS NOT NULL OR id = previous_id
    WINDOW w AS (PARTITION BY cluster, node ORDER BY "order")
) dated
WINDOW w AS (PARTITION BY cluster, node ORDER BY "order");

CREATE OR REPLACE VIEW alloclog.topology_zones AS
SELECT cluster, node, zone, type, parent, attributes, costs, policy, scope, lower(span) AS valid_from,
    upper(span) AS valid_to, node_attributes
FROM (
    SELECT t.cluster, t.node, z.name AS zone, z.type, z.parent, z.attributes, z.costs, t.policy, t.scope,
        t.attributes AS node_attributes, range_agg(t.span) AS spans
    FROM topology_spans t, jsonb_to_recordset(t.zones) AS z (name text, type text, parent text, attributes jsonb, costs jsonb)
    GROUP BY t.cluster, t.node, z.name, z.type, z.parent, z.attributes, z.costs, t.policy, t.scope, t.attributes
) merged, unnest(spans) span;

COMMENT ON VIEW alloclog.topology_zones IS 'A span of a zone in a node''s NodeResourceTopology.';
COMMENT ON COLUMN alloclog.topology_zones.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.topology_zones.node IS 'The node''s name.';
COMMENT ON COLUMN alloclog.topology_zones.zone IS 'The zone''s name.';
COMMENT ON COLUMN alloclog.topology_zones.type IS 'The zone''s type: Node for a NUMA node.';
COMMENT ON COLUMN alloclog.topology_zones.parent IS 'The zone that it lies in.';
COMMENT ON COLUMN alloclog.topology_zones.attributes IS 'The zone''s attributes, by name.';
COMMENT ON COLUMN alloclog.topology_zones.costs IS 'The distance to each zone, by name.';
COMMENT ON COLUMN alloclog.topology_zones.policy IS 'The topology manager''s policy, such as single-numa-node.';
COMMENT ON COLUMN alloclog.topology_zones.scope IS 'What the topology manager aligns: container or pod.';
COMMENT ON COLUMN alloclog.topology_zones.valid_from IS 'When the span began.';
COMMENT ON COLUMN alloclog.topology_zones.valid_to IS 'When the span ended; NULL while it lasts.';
COMMENT ON COLUMN alloclog.topology_zones.node_attributes IS 'The attributes of the topology as a whole, without the pod fingerprints.';

CREATE OR REPLACE VIEW alloclog.topology_resources AS
SELECT cluster, node, zone, name, capacity, allocatable, available, lower(span) AS valid_from, upper(span) AS valid_to
FROM (
    SELECT t.cluster, t.node, z.name AS zone, r.name, r.capacity, r.allocatable, r.available, range_agg(t.span) AS spans
    FROM topology_spans t, jsonb_to_recordset(t.zones) AS z (name text, resources jsonb),
        jsonb_to_recordset(z.resources) AS r (name text, capacity numeric, allocatable numeric, available numeric)
    GROUP BY t.cluster, t.node, z.name, r.name, r.capacity, r.allocatable, r.available
) merged, unnest(spans) span;

COMMENT ON VIEW alloclog.topology_resources IS 'A span of a resource in a zone of a node''s NodeResourceTopology.';
COMMENT ON COLUMN alloclog.topology_resources.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.topology_resources.node IS 'The node''s name.';
COMMENT ON COLUMN alloclog.topology_resources.zone IS 'The zone''s name.';
COMMENT ON COLUMN alloclog.topology_resources.name IS 'The resource, as Kubernetes names it.';
COMMENT ON COLUMN alloclog.topology_resources.capacity IS 'How much the zone has, in cores, bytes or a count.';
COMMENT ON COLUMN alloclog.topology_resources.allocatable IS 'How much of it pods may use.';
COMMENT ON COLUMN alloclog.topology_resources.available IS 'How much of that was free.';
COMMENT ON COLUMN alloclog.topology_resources.valid_from IS 'When the span began.';
COMMENT ON COLUMN alloclog.topology_resources.valid_to IS 'When the span ended; NULL while it lasts.';
