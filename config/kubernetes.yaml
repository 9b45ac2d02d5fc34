# Records the cluster that it runs in. Set the image to where you pushed yours, then:
#
#   kubectl apply -f config/kubernetes-rbac.yaml -f config/kubernetes.yaml
#   kubectl -n alloclog exec alloclog-0 -- alloclog ls
#
# As it stands, the history is in a private PostgreSQL on the pod's volume. The Secret `alloclog`, if there is one, can
# hold ALLOCLOG_DATABASE_URL, ALLOCLOG_MASK_KEY, ALLOCLOG_WEB_TOKEN and ALLOCLOG_WEBHOOK_URL. With the first two, run
# two replicas, and an update leaves no gap.
#
# `python -m tools.manifests` generates this file from the chart in helm/alloclog.
apiVersion: v1
kind: ConfigMap
metadata: {name: "alloclog", namespace: "alloclog"}
data:
  alloclog.toml: |
    listen = "0.0.0.0:9464"
    log_format = "json"

    [[kubernetes]]
    name = "kubernetes"
    in_cluster = true
---
apiVersion: v1
kind: Service
metadata:
  name: "alloclog"
  namespace: "alloclog"
  labels: {app.kubernetes.io/name: "alloclog"}
spec:
  clusterIP: None
  # The pages and the metrics matter most while a stream is down.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: "alloclog"}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: "alloclog", namespace: "alloclog"}
spec:
  replicas: 1
  serviceName: "alloclog"
  selector:
    matchLabels: {app.kubernetes.io/name: "alloclog"}
  template:
    metadata:
      labels: {app.kubernetes.io/name: "alloclog"}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        # A new config restarts the listeners, one after the other.
        checksum/config: "c6c13068be10c1edcde98006e99146d110f9aff92692b5730e758b4754af6168"
    spec:
      serviceAccountName: "alloclog"
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start makes every file writable by the group, which PostgreSQL refuses.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: "alloclog"}
      containers:
        - name: alloclog
          image: "registry.example.com/alloclog:latest"
          envFrom:
            - secretRef: {name: "alloclog", optional: true}
          ports:
            - {name: http, containerPort: 9464}
          # The port opens once the schema is up to date.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/alloclog}
            - {name: config, mountPath: /etc/alloclog, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: "alloclog"}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: "20Gi"}
