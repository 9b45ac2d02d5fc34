# Optional: lets alloclog say which key of a ConfigMap changed before a failure. It stores the keys, and a fingerprint
# in place of each value. Apply it after kubernetes-rbac.yaml: kubectl apply -f config/kubernetes-rbac-configmaps.yaml
#
# If the config names namespaces, replace the binding with a RoleBinding in each that you want it for.
#
# `python -m tools.manifests` generates this file from the chart in helm/alloclog.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: alloclog-configmaps}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "alloclog-configmaps"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "alloclog-configmaps"}
subjects:
  - {kind: ServiceAccount, name: "alloclog", namespace: "alloclog"}
