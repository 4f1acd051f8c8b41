{{- $name := include "sandpit.name" . }}
{{- $own := .Values.gateway }}
{{- $bucket := .Values.bucket }}
{{- $selector := include "sandpit.componentSelector" (list . "gateway") }}
{{- $credentials := printf "%s-credentials" $name }}
{{- $servesTLS := ne (include "sandpit.tls" .) "proxy" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sandpit.metadata" (list . "gateway") | nindent 2 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
      annotations:
        # New credentials start new pods.
        sandpit/credentials: {{ list .Values.database.url $bucket.accessKeyId $bucket.secretAccessKey | toJson | sha256sum | quote }}
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: home,tmp
        {{- with $own.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "sandpit.podSettings" (list . $own) | nindent 6 }}
      serviceAccountName: {{ $name }}-gateway
      terminationGracePeriodSeconds: {{ add $own.stopWaitSeconds 60 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: {{ $own.spread }}
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
      containers:
        - name: gateway
          {{- include "sandpit.image" . | nindent 10 }}
          args:
            - gateway
            - --listen=:9100
            - --fleet-listen=:9101
            - --advertise=$(POD_IP):9101
            - --health-listen=:9103
            - --fleet-ca-cert=/etc/sandpit/fleet-ca/tls.crt
            - --fleet-ca-key=/etc/sandpit/fleet-ca/tls.key
            - --worker-account={{ .Release.Namespace }}/{{ $name }}-worker
            - --builder-account={{ .Release.Namespace }}/{{ $name }}-builder
            - --lost-after={{ int $own.lostAfterSeconds }}s
            - --stop-wait={{ int $own.stopWaitSeconds }}s
            - --log-format={{ .Values.logFormat }}
            - --domain={{ .Values.domain }}
            {{- with .Values.previewDomain }}
            - --preview-domain={{ . }}
            {{- end }}
            {{- if $servesTLS }}
            - --tls-cert=/etc/sandpit/tls/tls.crt
            - --tls-key=/etc/sandpit/tls/tls.key
            {{- else }}
            - --behind-tls-proxy
            {{- end }}
            - {{ required "sandpit needs an S3 bucket. Set bucket.url to s3://NAME or s3://NAME/PREFIX." $bucket.url | printf "--bucket=%s" | quote }}
            {{- with $bucket.endpoint }}
            - {{ printf "--bucket-endpoint=%s" . | quote }}
            {{- end }}
            {{- with $bucket.region }}
            - {{ printf "--bucket-region=%s" . | quote }}
            {{- end }}
            {{- range .Values.permitEgress }}
            - --permit-egress={{ . }}
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: SANDPIT_HOME
              value: /var/lib/sandpit/home
            - name: SANDPIT_DATABASE_URL
              valueFrom: {secretKeyRef: {name: {{ .Values.database.existingSecret | default $credentials | quote }}, key: url}}
            {{- if or $bucket.accessKeyId $bucket.existingSecret }}
            - name: SANDPIT_BUCKET_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: {{ $bucket.existingSecret | default $credentials | quote }}, key: accessKeyId}}
            - name: SANDPIT_BUCKET_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: {{ $bucket.existingSecret | default $credentials | quote }}, key: secretAccessKey}}
            {{- end }}
            {{- with $own.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: api, containerPort: 9100}
            - {name: fleet, containerPort: 9101}
            - {name: health, containerPort: 9103}
          # A first start waits for the database's migrations.
          startupProbe: {httpGet: {path: /livez, port: health}, periodSeconds: 1, timeoutSeconds: 3, failureThreshold: 600}
          readinessProbe: {httpGet: {path: /readyz, port: health}, periodSeconds: 2, timeoutSeconds: 3, failureThreshold: 3}
          livenessProbe: {httpGet: {path: /livez, port: health}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: home, mountPath: /var/lib/sandpit}
            - {name: tmp, mountPath: /tmp}
            - {name: fleet-ca, mountPath: /etc/sandpit/fleet-ca, readOnly: true}
            {{- if $servesTLS }}
            - {name: tls, mountPath: /etc/sandpit/tls, readOnly: true}
            {{- end }}
            {{- with $own.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: fleet-ca
          secret: {secretName: {{ .Values.fleetCA.existingSecret | default (printf "%s-fleet-ca" $name) | quote }}, defaultMode: 0440}
        {{- if $servesTLS }}
        - name: tls
          secret: {secretName: {{ .Values.tls.existingSecret | default (printf "%s-tls" $name) | quote }}, defaultMode: 0440}
        {{- end }}
        {{- with $own.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
