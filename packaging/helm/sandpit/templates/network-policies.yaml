{{- if .Values.networkPolicy.enabled }}
{{- $gateways := include "sandpit.componentSelector" (list . "gateway") }}
{{- $egress := .Values.networkPolicy.workerEgress }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sandpit.metadata" (list . "gateway") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $gateways | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9100}]
      {{- with .Values.networkPolicy.apiFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports: [{port: 9101}]
      from:
        - podSelector:
            matchLabels:
              {{- include "sandpit.selector" . | nindent 14 }}
{{- range list "worker" "builder" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sandpit.metadata" (list $ .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sandpit.componentSelector" (list $ .) | nindent 6 }}
  policyTypes: [Ingress{{ if $egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 9102}]
      from:
        - podSelector:
            matchLabels:
              {{- $gateways | nindent 14 }}
  {{- with $egress }}
  egress:
    - ports: [{port: 9101}]
      to:
        - podSelector:
            matchLabels:
              {{- $gateways | nindent 14 }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
