{{/* The metadata of the release's objects, which all have its name. */}}
{{- define "alloclog.metadata" -}}
{name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{- define "alloclog.selector" -}}
{app.kubernetes.io/name: {{ .Release.Name | quote }}}
{{- end }}

{{/* Gives the role `name` to the listener: in the whole cluster, or in each of the chosen namespaces. */}}
{{- define "alloclog.bindings" -}}
{{- range (.root.Values.namespaces | default (list "")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata: {name: {{ $.name | quote }}{{ if . }}, namespace: {{ . | quote }}{{ end }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $.name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.root.Release.Name | quote }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{- define "alloclog.config" -}}
listen = "0.0.0.0:9464"
log_format = "json"

[[kubernetes]]
name = {{ .Values.cluster | toJson }}
in_cluster = true
{{- with .Values.namespaces }}
namespaces = {{ toJson . }}
{{- end }}
{{- with .Values.config }}

{{ . }}
{{- end }}
{{- end }}
