{{/* The API's Service has this name, and everything else adds to it. */}}
{{- define "sandpit.name" -}}
{{- ternary .Release.Name (printf "%s-sandpit" .Release.Name) (contains "sandpit" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "sandpit.selector" -}}
app.kubernetes.io/name: sandpit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sandpit.labels" -}}
{{ include "sandpit.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes a list of the root and a component: gateway, worker or builder. */}}
{{- define "sandpit.componentSelector" -}}
{{ include "sandpit.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes a list of the root and what the object adds to the name. */}}
{{- define "sandpit.metadata" -}}
{{- $ := first . -}}
name: {{ printf "%s-%s" (include "sandpit.name" $) (last .) | trimSuffix "-" }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "sandpit.labels" $ | nindent 2 }}
{{- end -}}

{{- define "sandpit.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{/* What every pod's spec has. Takes a list of the root and the component's values. */}}
{{- define "sandpit.podSettings" -}}
{{- /* A Service named sandpit would otherwise set variables that start with SANDPIT_. */ -}}
enableServiceLinks: false
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") (last .).nodeSelector | toYaml | nindent 2 }}
{{- with (last .).tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (last .).priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* Who terminates the API's TLS: "proxy", or the gateway with a "given" or a "generated" certificate. */}}
{{- define "sandpit.tls" -}}
{{- if or .Values.ingress.enabled .Values.tls.behindProxy }}proxy{{ else if .Values.tls.existingSecret }}given{{ else }}generated{{ end -}}
{{- end -}}

{{/* The hosts that callers name, with spaces between them. */}}
{{- define "sandpit.hosts" -}}
{{- $previews := .Values.previewDomain | default .Values.domain -}}
{{- list .Values.domain (printf "*.%s" .Values.domain) (printf "*.%s" $previews) | uniq | join " " -}}
{{- end -}}
