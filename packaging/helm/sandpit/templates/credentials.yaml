{{- $database := .Values.database }}
{{- $bucket := .Values.bucket }}
{{- if and $database.url $database.existingSecret }}
  {{- fail "Set only one of database.url and database.existingSecret." }}
{{- end }}
{{- $_ := required "sandpit needs PostgreSQL. Set database.url to postgres://USER:PASSWORD@HOST/NAME, or database.existingSecret to a Secret with the key url." (or $database.url $database.existingSecret) }}
{{- if ne (empty $bucket.accessKeyId) (empty $bucket.secretAccessKey) }}
  {{- fail "bucket.accessKeyId and bucket.secretAccessKey go together. Set both." }}
{{- end }}
{{- if and $bucket.accessKeyId $bucket.existingSecret }}
  {{- fail "Set either the bucket's keys or bucket.existingSecret." }}
{{- end }}
{{- if or $database.url $bucket.accessKeyId }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "sandpit.metadata" (list . "credentials") | nindent 2 }}
data:
  {{- with $database.url }}
  url: {{ b64enc . | quote }}
  {{- end }}
  {{- if $bucket.accessKeyId }}
  accessKeyId: {{ b64enc $bucket.accessKeyId | quote }}
  secretAccessKey: {{ b64enc $bucket.secretAccessKey | quote }}
  {{- end }}
{{- end }}
