{{- $values := .Values.metrics.prometheusRule }}
{{- if $values.enabled }}
{{- $name := include "reconciler.fullname" . }}
{{- /* The file is written for the release `reconciler` in the namespace `reconciler`. */}}
{{- $text := .Files.Get "files/alerts.yaml" }}
{{- $text = replace `service="reconciler-metrics"` (printf `service="%s-metrics"` $name) $text }}
{{- $text = replace `namespace="reconciler"` (printf `namespace="%s"` .Release.Namespace) $text }}
{{- $groups := (fromYaml $text).groups }}
{{- $disabled := $values.disabled | default list }}
{{- $unknown := $disabled }}
{{- range $groups }}
{{- $kept := list }}
{{- range .rules }}
{{- $unknown = without $unknown .alert }}
{{- if $values.runbookUrl }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $values.runbookUrl (lower .alert)) }}
{{- end }}
{{- if not (has .alert $disabled) }}
{{- $kept = append $kept . }}
{{- end }}
{{- end }}
{{- $_ := set . "rules" $kept }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "metrics.prometheusRule.disabled: there is no alert %s" (join ", " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reconciler.objectLabels" (list . "controller" $values.labels) | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
