{{- /* Egress stays open: no selector can name the API server, a database, a catalog or a webhook. */}}
{{- if .Values.networkPolicy.enabled }}
{{- $controller := include "reconciler.selector" (list . "controller") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "reconciler.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reconciler.objectLabels" (list . "controller") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $controller | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if eq (include "reconciler.database" .) "own" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "reconciler.fullname" . }}-postgresql
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reconciler.objectLabels" (list . "postgresql") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "reconciler.selector" (list . "postgresql") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 5432}]
      from:
        - podSelector:
            matchLabels: {{- $controller | nindent 14 }}
        {{- if (.Values.web).enabled }}
        - podSelector:
            matchLabels: {{- include "reconciler.selector" (list . "web") | nindent 14 }}
        {{- end }}
        {{- with .Values.networkPolicy.databaseFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
