apiVersion: v1
kind: ConfigMap
metadata: {{ include "alloclog.metadata" . }}
data:
  alloclog.toml: |
    {{- include "alloclog.config" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "alloclog.selector" . }}
spec:
  clusterIP: None
  # The pages and the metrics matter most while a stream is down.
  publishNotReadyAddresses: true
  selector: {{ include "alloclog.selector" . }}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{ include "alloclog.metadata" . }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ .Release.Name | quote }}
  selector:
    matchLabels: {{ include "alloclog.selector" . }}
  template:
    metadata:
      labels: {{ include "alloclog.selector" . }}
      annotations:
        prometheus.io/scrape: {{ not .Values.monitoring.serviceMonitor | quote }}
        prometheus.io/port: "9464"
        # A new config restarts the listeners, one after the other.
        checksum/config: {{ include "alloclog.config" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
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
            matchLabels: {{ include "alloclog.selector" . }}
      containers:
        - name: alloclog
          image: {{ print .Values.image.repository ":" .Values.image.tag | quote }}
          {{- if not .Values.rights.logs }}
          args: [run, --no-logs]
          {{- end }}
          {{- if gt (int .Values.replicas) 1 }}
          # Replicas must share a database and a mask key, so they don't start without these.
          env:
            {{- range list "ALLOCLOG_DATABASE_URL" "ALLOCLOG_MASK_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ $.Values.existingSecret | default $.Release.Name | quote }}, key: {{ . }}}
            {{- end }}
          {{- end }}
          envFrom:
            - secretRef: {name: {{ .Values.existingSecret | default .Release.Name | quote }}, optional: {{ not .Values.existingSecret }}}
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
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/alloclog}
            - {name: config, mountPath: /etc/alloclog, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name | quote }}}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size | quote }}}
