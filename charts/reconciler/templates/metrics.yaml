{{- $name := include "reconciler.fullname" . }}
{{- $values := .Values.metrics }}
{{- $annotations := $values.service.annotations | default dict | deepCopy }}
{{- /* Argo CD may overwrite app.kubernetes.io/instance on the Service, so nothing selects on that. */}}
{{- $scraped := dict "reconciler/metrics" $name }}
{{- if and $values.service.scrapeAnnotations (not $values.serviceMonitor.enabled) }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" "prometheus.io/path" "/metrics") }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reconciler.objectLabels" (list . "controller" $scraped) | nindent 4 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # A replica that isn't ready has the metrics that say why.
  publishNotReadyAddresses: true
  selector: {{- include "reconciler.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if $values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reconciler.objectLabels" (list . "controller" $values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $scraped | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $values.serviceMonitor.interval }}
      # Or a notebook's `namespace` is renamed to make room for the controller's own.
      honorLabels: true
{{- end }}
{{- if $values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reconciler.objectLabels" (list . "controller" $values.dashboard.labels) | nindent 4 }}
  {{- with $values.dashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  reconciler.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
  reconciler-platform.json: |
    {{- .Files.Get "files/dashboard-platform.json" | trim | nindent 4 }}
{{- end }}
