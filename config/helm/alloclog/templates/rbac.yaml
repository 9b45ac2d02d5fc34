apiVersion: v1
kind: ServiceAccount
metadata: {{ include "alloclog.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Name | quote }}}
rules:
  - {apiGroups: [""], resources: [pods, events, nodes], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
  {{- if .Values.rights.rollouts }}
  # Rollouts. All else is recorded without these.
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, controllerrevisions], verbs: [list, watch]}
  {{- end }}
  {{- if .Values.rights.usage }}
  # What containers really use, where metrics-server runs. All else is recorded without it.
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
  {{- end }}
  {{- if .Values.rights.devices }}
  # Devices and NUMA zones. A rule for an API that the cluster lacks does no harm.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices, devicetaintrules], verbs: [list, watch]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
  {{- end }}
  # The uid of this namespace tells one cluster from another.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
{{- include "alloclog.bindings" (dict "root" . "name" .Release.Name) }}
{{- if .Values.rights.logs }}
---
# Only for the log tails of failed runs. All else is recorded without it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Name }}-logs}
rules:
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- include "alloclog.bindings" (dict "root" . "name" (print .Release.Name "-logs")) }}
{{- end }}
