{{- $name := include "sandpit.name" . }}
{{- range $component, $role := dict "worker" "run" "builder" "build" }}
{{- $own := get $.Values $component }}
{{- $selector := include "sandpit.componentSelector" (list $ $component) }}
{{- $grace := add $own.drainWaitSeconds $own.drainTimeoutSeconds 30 }}
---
# Not a DaemonSet, whose pods a drain skips and a node autoscaler ignores.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sandpit.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add $grace 600 }}
  strategy:
    # An old pod goes first, since there may be no free node for a new one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $own.maxUnavailable }}}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
      {{- with $own.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "sandpit.podSettings" (list $ $own) | nindent 6 }}
      serviceAccountName: {{ $name }}-{{ $component }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ $grace }}
      {{- if eq $component "worker" }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- $selector | nindent 18 }}
      {{- end }}
      containers:
        - name: {{ $component }}
          {{- include "sandpit.image" $ | nindent 10 }}
          args:
            - worker
            - --role={{ $role }}
            - --supervise
            - --gateway={{ $name }}-fleet.{{ $.Release.Namespace }}.svc.{{ $.Values.cluster.domain }}:9101
            - --listen=:9102
            - --advertise=$(POD_IP):9102
            - --health-listen=:9103
            - --fleet-ca-cert=/etc/sandpit/fleet/ca.crt
            - --join-token-file=/etc/sandpit/fleet/token
            - --drain-wait={{ int $own.drainWaitSeconds }}s
            - --drain-timeout={{ int $own.drainTimeoutSeconds }}s
            - --log-format={{ $.Values.logFormat }}
            - --cluster-domain={{ $.Values.cluster.domain }}
            {{- range $.Values.cluster.cidrs }}
            - --cluster-cidr={{ . }}
            {{- end }}
            {{- range $.Values.permitEgress }}
            - --permit-egress={{ . }}
            {{- end }}
            {{- with $.Values.cpuFeatures }}
            - --cpu-features={{ join "," . }}
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: SANDPIT_HOME
              value: /var/lib/sandpit/home
            {{- with $own.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: fleet, containerPort: 9102}
            - {name: health, containerPort: 9103}
          startupProbe: {httpGet: {path: /livez, port: health}, periodSeconds: 1, timeoutSeconds: 3, failureThreshold: 600}
          # These two are slow to fail: readiness has a part in declaring a worker lost, and a restart ends its guests.
          readinessProbe: {httpGet: {path: /readyz, port: health}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 10}
          livenessProbe: {httpGet: {path: /livez, port: health}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 30}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: {{ quote $own.cpu }}
              memory: {{ quote $own.memory }}
              {{- with $own.disk }}
              ephemeral-storage: {{ quote . }}
              {{- end }}
            limits:
              memory: {{ quote $own.memory }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            # Each guest gets namespaces, mounts and a root of its own, which the runtime's default profiles refuse.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
            {{- if eq $component "builder" }}
            capabilities: {add: [SYS_ADMIN]}
            {{- else }}
            allowPrivilegeEscalation: false
            {{- end }}
          volumeMounts:
            - {name: home, mountPath: /var/lib/sandpit}
            - {name: tmp, mountPath: /tmp}
            - {name: fleet, mountPath: /etc/sandpit/fleet, readOnly: true}
            # Guests' cgroups go below the container's, which the runtime mounts read-only.
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            {{- with $own.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - name: fleet
          projected:
            sources:
              - configMap: {name: {{ $name }}-fleet-ca}
              - serviceAccountToken: {audience: sandpit, path: token, expirationSeconds: 3600}
        {{- with $own.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
