{{- /* A webhook's URL is often its only credential, so it stays out of the pod's spec. */}}
{{- with ((.Values.notifications).webhook).url }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "reconciler.fullname" $ }}-webhook
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "reconciler.objectLabels" (list $ "controller") | nindent 4 }}
data:
  url: {{ b64enc . | quote }}
{{- end }}
