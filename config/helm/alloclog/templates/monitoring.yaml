{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {{ include "alloclog.selector" . }}
  endpoints:
    - port: http
      # Keeps the metrics' own labels `cluster` and `namespace`. The alert rules expect the job to be called alloclog.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: alloclog}
{{- end }}
{{- if .Values.monitoring.alertRules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  {{- .Files.Get "prometheus-alerts.yaml" | nindent 2 }}
{{- end }}
