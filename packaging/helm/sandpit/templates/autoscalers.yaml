{{- range $component, $resource := dict "gateway" "cpu" "worker" "memory" "builder" "cpu" }}
{{- $own := (get $.Values $component).autoscaling }}
{{- if $own.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "sandpit.metadata" (list $ $component) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "sandpit.name" $ }}-{{ $component }}}
  minReplicas: {{ $own.minReplicas }}
  maxReplicas: {{ $own.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: {{ $resource }}
        target: {type: Utilization, averageUtilization: {{ $own.targetPercent }}}
  {{- if ne $component "gateway" }}
  behavior:
    # Scaling in moves guests, and no disruption budget holds it back.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
  {{- end }}
{{- end }}
{{- end }}
