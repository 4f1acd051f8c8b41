{{- if eq (include "sandpit.tls" .) "generated" }}
{{- $service := printf "%s.%s.svc" (include "sandpit.name" .) .Release.Namespace }}
{{- $hosts := printf "%s localhost %s %s.%s" (include "sandpit.hosts" .) $service $service .Values.cluster.domain }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (printf "%s-tls" (include "sandpit.name" .)) }}
{{- $data := $old.data }}
{{- if ne (dig "metadata" "annotations" "sandpit/hosts" "" $old) $hosts }}
  {{- $new := genSelfSignedCert "sandpit" (list "127.0.0.1") (splitList " " $hosts | concat) 3650 }}
  {{- $data = dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "sandpit.metadata" (list . "tls") | nindent 2 }}
  annotations:
    # An upgrade keeps the certificate unless these change.
    sandpit/hosts: {{ quote $hosts }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
