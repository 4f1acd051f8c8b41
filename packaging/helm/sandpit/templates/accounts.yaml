{{- $name := include "sandpit.name" . }}
{{- $clusterName := printf "%s:%s-gateway" .Release.Namespace $name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sandpit.metadata" (list . "gateway") | nindent 2 }}
  {{- with .Values.gateway.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range list "worker" "builder" }}
---
# It has no rights: it only tells gateways which pods may join, and as what.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sandpit.metadata" (list $ .) | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
---
# A gateway checks the token of a worker that joins.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $clusterName }}
  labels:
    {{- include "sandpit.labels" . | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $clusterName }}
  labels:
    {{- include "sandpit.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-gateway, namespace: {{ quote .Release.Namespace }}}
---
# It asks after the pod of a worker that has fallen silent.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "sandpit.metadata" (list . "gateway") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "sandpit.metadata" (list . "gateway") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-gateway}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-gateway, namespace: {{ quote .Release.Namespace }}}
