{{- range list "gateway" "worker" "builder" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sandpit.metadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: {{ (get $.Values .).maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sandpit.componentSelector" (list $ .) | nindent 6 }}
{{- end }}
