{{- $given := .Values.fleetCA }}
{{- $name := $given.existingSecret | default (printf "%s-fleet-ca" (include "sandpit.name" .)) }}
{{- $certificate := $given.certificate }}
{{- if not $given.existingSecret }}
  {{- if $certificate }}
    {{- fail "fleetCA.certificate is the certificate in fleetCA.existingSecret. Set that too." }}
  {{- end }}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
  {{- if not $data }}
    {{- $ca := genCA "sandpit fleet" 3650 }}
    {{- $data = dict "tls.crt" (b64enc $ca.Cert) "tls.key" (b64enc $ca.Key) }}
  {{- end }}
  {{- $certificate = get $data "tls.crt" | b64dec }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "sandpit.metadata" (list . "fleet-ca") | nindent 2 }}
data:
  {{- toYaml $data | nindent 2 }}
{{- else if not $certificate }}
  {{- $certificate = lookup "v1" "Secret" .Release.Namespace $name | dig "data" "tls.crt" "" | b64dec }}
{{- end }}
---
# Workers get this copy. A node may read all of any Secret that its pods mount, even in part.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sandpit.metadata" (list . "fleet-ca") | nindent 2 }}
data:
  ca.crt: {{ required (printf "The Secret %s has no tls.crt that Helm can read. Create it first, or set fleetCA.certificate to its certificate." $name) $certificate | quote }}
