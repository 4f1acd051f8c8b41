{{- if .Values.ingress.enabled }}
{{- if hasSuffix ".localhost" .Values.domain }}
  {{- fail "An Ingress needs a name. Set domain to one that leads to it, such as sandpit.example.com." }}
{{- end }}
{{- $hosts := include "sandpit.hosts" . | splitList " " }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "sandpit.metadata" (list . "") | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: {{ toJson $hosts }}
      {{- with .Values.tls.existingSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ include "sandpit.name" $ }}, port: {name: api}}}
    {{- end }}
{{- end }}
