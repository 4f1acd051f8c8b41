{{- $selector := include "sandpit.componentSelector" (list . "gateway") }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sandpit.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.service.port }}
      targetPort: api
      appProtocol: {{ eq (include "sandpit.tls" .) "proxy" | ternary "http" "https" }}
---
# Where workers join. It is separate, so that exposing the API does not expose it.
apiVersion: v1
kind: Service
metadata:
  {{- include "sandpit.metadata" (list . "fleet") | nindent 2 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: fleet, port: 9101, targetPort: fleet}
