{{- if .Values.rbac.create }}
{{- include "reconciler.grant" (list . "lease" .Release.Namespace) }}
{{- if or .Values.notebook.enabled (include "reconciler.runs" .) }}
{{- range .Values.namespaces | default (list "") }}
{{- include "reconciler.grant" (list $ "workloads" .) }}
{{- end }}
{{- if or (empty .Values.namespaces) .Values.rbac.clusterEvidence }}
{{- include "reconciler.grant" (list . "cluster-evidence" "") }}
{{- end }}
{{- end }}
{{- if include "reconciler.extension" . }}
{{- include "reconciler.grant" (list . "extensions" "") }}
{{- end }}
{{- if (.Values.web).enabled }}
{{- include "reconciler.grant" (list . "web" "") }}
{{- end }}
{{- if .Values.operator.enabled }}
{{- include "reconciler.grant" (list . "operators" "") }}
{{- /* The Events of cluster-scoped objects live in `default`. */}}
{{- include "reconciler.grant" (list . "operator-events" "default") }}
{{- end }}
{{- end }}
