{{- if .Values.rights.configMaps }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Name }}-configmaps}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
{{- include "alloclog.bindings" (dict "root" . "name" (print .Release.Name "-configmaps")) }}
{{- end }}
