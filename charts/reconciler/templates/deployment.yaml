{{- $selector := include "reconciler.selector" (list . "controller") -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "reconciler.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reconciler.objectLabels" (list . "controller") | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    # A successor's caches are warm before a leader is told to go.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- include "reconciler.labels" (list . "controller" .Values.podLabels) | nindent 8 }}
      {{- $annotations := .Values.podAnnotations | default dict }}
      {{- with ((.Values.notifications).webhook).url }}
      {{- /* The URL is read at the start, so a new one has to replace the pods. */}}
      {{- $annotations = merge (dict "checksum/webhook" (sha256sum . | trunc 8)) $annotations }}
      {{- end }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "reconciler.serviceAccount" . | quote }}
      # Kubernetes would turn a Service named reconciler-* into RECONCILER_* variables.
      enableServiceLinks: false
      # A shutdown takes up to 10 s.
      terminationGracePeriodSeconds: 20
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: reconciler
          image: {{ include "reconciler.image" (list .Values.image .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "reconciler.args" . | nindent 12 }}
          env: {{- include "reconciler.env" . | nindent 12 }}
          {{- with .Values.extraEnvFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          # `kubectl describe` then shows the line that names the cause.
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts: {{- include "reconciler.volumeMounts" . | nindent 12 }}
      volumes: {{- include "reconciler.volumes" . | nindent 8 }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
        {{- end }}
        {{- end }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "reconciler.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reconciler.objectLabels" (list . "controller") | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  # Replicas that wait for their database must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
