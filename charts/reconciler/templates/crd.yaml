{{- /* A template, because Helm neither upgrades what is in crds/ nor makes it optional. */}}
{{- if and .Values.operator.enabled .Values.operator.installCRD }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- /* Removing the CRD would delete every Operator, and with each what it installed. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $labels := include "reconciler.objectLabels" (list . "controller") | fromYaml }}
{{- merge $crd (dict "metadata" (dict "annotations" $keep "labels" $labels)) | toYaml }}
{{- end }}
