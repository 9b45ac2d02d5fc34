# The least that alloclog needs in a Kubernetes cluster: kubectl apply -f config/kubernetes-rbac.yaml
#
# To record only some namespaces, name them in the config, and replace the bindings of `alloclog` and `alloclog-logs`
# with a RoleBinding in each. Nodes and devices belong to no namespace, and are then left out.
#
# `python -m tools.manifests` generates this file from the chart in helm/alloclog.
apiVersion: v1
kind: Namespace
metadata: {name: alloclog}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: "alloclog", namespace: "alloclog"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "alloclog"}
rules:
  - {apiGroups: [""], resources: [pods, events, nodes], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
  # Rollouts. All else is recorded without these.
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, controllerrevisions], verbs: [list, watch]}
  # What containers really use, where metrics-server runs. All else is recorded without it.
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
  # Devices and NUMA zones. A rule for an API that the cluster lacks does no harm.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices, devicetaintrules], verbs: [list, watch]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
  # The uid of this namespace tells one cluster from another.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
# Only for the log tails of failed runs. All else is recorded without it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: alloclog-logs}
rules:
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "alloclog"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "alloclog"}
subjects:
  - {kind: ServiceAccount, name: "alloclog", namespace: "alloclog"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "alloclog-logs"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "alloclog-logs"}
subjects:
  - {kind: ServiceAccount, name: "alloclog", namespace: "alloclog"}
