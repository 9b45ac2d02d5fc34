-- Configuration that lives outside a job's spec: what a spec refers to, and how that changed.

-- The states go by name, since an object that is deleted and made again is the same to those who refer to it. A list
-- finds the old one absent only after it has shown the new one, and that absence ends nothing.
CREATE OR REPLACE VIEW config_steps AS
SELECT s.cluster, s.namespace, s.kind, s.name, s."order", s.observed_at, s.data, p.data AS previous_data,
    p.id IS NULL AS is_first,
    CASE WHEN p.id IS NULL THEN coalesce(s.written_at, s.observed_at)
        WHEN p.id <> s.id THEN least(coalesce(s.written_at, s.observed_at), s.observed_at)
        -- The removal of a key need not change any writer's time.
        WHEN s.written_at > p.written_at AND s.data ?& ARRAY(SELECT jsonb_object_keys(p.data))
            THEN least(s.written_at, s.observed_at)
        ELSE s.observed_at END AS at
FROM config_states s
LEFT JOIN LATERAL (
    SELECT * FROM (
        SELECT *, lead(id) OVER (PARTITION BY cluster ORDER BY "order" DESC) AS id_before
        FROM (
            SELECT cluster, id, "order", data, written_at FROM config_states
            WHERE cluster = s.cluster AND name = s.name AND namespace = s.namespace AND "order" < s."order"
            ORDER BY "order" DESC LIMIT 2) two
    ) earlier
    WHERE data IS NOT NULL OR coalesce(id_before, id) = id ORDER BY "order" DESC LIMIT 1
) p ON true
WHERE CASE WHEN s.data IS NULL THEN p.id = s.id AND p.data IS NOT NULL ELSE s.data IS DISTINCT FROM p.data END;

CREATE OR REPLACE VIEW alloclog.config_versions AS
SELECT cluster, namespace, kind, name, valid_from, valid_to, data FROM (
    SELECT cluster, namespace, kind, name, data, at AS valid_from,
        lead(at) OVER (PARTITION BY cluster, namespace, kind, name ORDER BY "order") AS valid_to
    FROM config_steps
) steps
WHERE data IS NOT NULL;

COMMENT ON VIEW alloclog.config_versions IS 'A span in which a ConfigMap kept its keys and values.';
COMMENT ON COLUMN alloclog.config_versions.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.config_versions.namespace IS 'The scheduler''s namespace.';
COMMENT ON COLUMN alloclog.config_versions.kind IS 'ConfigMap.';
COMMENT ON COLUMN alloclog.config_versions.name IS 'Its name.';
COMMENT ON COLUMN alloclog.config_versions.valid_from IS 'When these values were written, or else when they were first seen.';
COMMENT ON COLUMN alloclog.config_versions.valid_to IS 'When it was changed or deleted; NULL if it has not been.';
COMMENT ON COLUMN alloclog.config_versions.data IS 'The values of data and binaryData by key, masked.';

-- Values that are masked with different keys, or on one side only, may well be the same.
CREATE OR REPLACE VIEW alloclog.config_changes AS
SELECT s.cluster, s.namespace, s.kind, s.name, k.key, s.at AS changed_at,
    CASE WHEN k.before IS NULL THEN 'added' WHEN k.after IS NULL THEN 'removed'
        WHEN k.before <> '' AND k.after <> '' AND substring(k.before FROM '\[masked:([0-9a-f]{4}):')
            IS DISTINCT FROM substring(k.after FROM '\[masked:([0-9a-f]{4}):') THEN 'incomparable'
        ELSE 'changed' END AS change,
    k.before, k.after, s.observed_at
FROM config_steps s, LATERAL (
    SELECT key, s.previous_data ->> key AS before, s.data ->> key AS after
    FROM jsonb_object_keys(coalesce(s.previous_data, '{}') || coalesce(s.data, '{}')) key
) k
WHERE NOT s.is_first AND k.before IS DISTINCT FROM k.after;

COMMENT ON VIEW alloclog.config_changes IS 'A change to one key of a ConfigMap. Deleting a ConfigMap removes all its keys.';
COMMENT ON COLUMN alloclog.config_changes.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.config_changes.namespace IS 'The scheduler''s namespace.';
COMMENT ON COLUMN alloclog.config_changes.kind IS 'ConfigMap.';
COMMENT ON COLUMN alloclog.config_changes.name IS 'Its name.';
COMMENT ON COLUMN alloclog.config_changes.key IS 'The key in data or binaryData.';
COMMENT ON COLUMN alloclog.config_changes.changed_at IS 'When it was written, or else when the change was seen.';
COMMENT ON COLUMN alloclog.config_changes.change IS 'added, changed, removed, or incomparable if the two values were masked differently.';
COMMENT ON COLUMN alloclog.config_changes.before IS 'The value before, masked.';
COMMENT ON COLUMN alloclog.config_changes.after IS 'The value after, masked.';
COMMENT ON COLUMN alloclog.config_changes.observed_at IS 'When the change was seen, which is never before changed_at. Searches by it are quick.';

CREATE OR REPLACE FUNCTION alloclog.config_references(document jsonb, task_group text DEFAULT NULL)
RETURNS TABLE (kind text, name text, key text, is_live boolean) LANGUAGE sql IMMUTABLE AS $$
    SELECT kind, name, key, bool_or(is_live) FROM (
        SELECT f.kind, coalesce(source ->> 'name', source ->> 'secretName') AS name,
            coalesce(item ->> 'key', source ->> 'key') AS key, f.is_live
        FROM (VALUES
            ('ConfigMap', false, 'strict $.spec.**.configMapKeyRef'::jsonpath),
            ('ConfigMap', false, 'strict $.spec.**.configMapRef'),
            ('ConfigMap', true, 'strict $.spec.**.configMap'),
            ('Secret', false, 'strict $.spec.**.secretKeyRef'),
            ('Secret', false, 'strict $.spec.**.secretRef'),
            ('Secret', false, 'strict $.spec.**.nodePublishSecretRef'),
            ('Secret', false, 'strict $.spec.**.imagePullSecrets[*]'),
            ('Secret', true, 'strict $.spec.**.secret')) f (kind, is_live, path)
        CROSS JOIN jsonb_path_query(document, f.path, silent => true) source
        LEFT JOIN jsonb_path_query(source, '$.items[*]', silent => true) item ON true
        UNION ALL
        SELECT coalesce(source ->> 'Kind', CASE WHEN source ->> 'Provider' = 'nomad' THEN 'Nomad variable'
            WHEN source ->> 'Provider' = 'vault' THEN 'Vault secret' ELSE 'secret' END), source ->> 'Path', NULL, f.is_live
        FROM (VALUES (true, '$.Tasks[*].Templates[*].References[*]'::jsonpath), (false, '$.Tasks[*].Secrets[*]')) f (is_live, path),
            jsonb_path_query(document, '$.TaskGroups[*]', silent => true) own, jsonb_path_query(own, f.path, silent => true) source
        WHERE own ->> 'Name' = coalesce(task_group, own ->> 'Name')
    ) found
    -- Kubernetes gives every pod the cluster's certificate, and up to 1.20 gave it a token in a Secret.
    WHERE name <> '' AND name NOT IN ('kube-root-ca.crt', 'openshift-service-ca.crt')
        AND NOT (kind = 'Secret' AND is_live AND name ~ '-token-[bcdfghjklmnpqrstvwxz2456789]{5}$')
    GROUP BY kind, name, key
$$;

COMMENT ON FUNCTION alloclog.config_references IS 'The ConfigMaps, Secrets and variables that the document of a job version or a pod refers to. key is NULL for all keys. is_live says that a change can reach a task that is running.';
