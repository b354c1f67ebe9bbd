# Every optional part, switched on.
global: {anything: a parent chart likes}
image:
  repository: registry.example.com/reconciler
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
imagePullSecrets: [{name: registry}]
clusterName: west
namespaces: [team-a, team-b]
notebook: {selector: "tier in (a,b),!test", ownerUid: "1234", table: app.notebook}
jobset: {selector: team=ml}
operator:
  enabled: true
  installer: clusterextension
  installServiceAccount: installer
  catalogs: [{url: "https://catalogs.example.com/all.json"}, {configMap: ours}]
  catalogCA: {secret: catalogd-ca, key: tls.crt}
database: {retention: 0}
postgresql:
  persistence: {storageClass: fast, size: 1Gi}
  nodeSelector: {disk: ssd}
  tolerations: [{key: storage, operator: Exists}]
logLevel: debug
extraArgs: [--pull-grace=5m]
extraEnv: [{name: PGSSLMODE, value: prefer}]
extraEnvFrom: [{configMapRef: {name: proxy}}]
extraVolumes: [{name: trust, configMap: {name: trust}}]
extraVolumeMounts: [{name: trust, mountPath: /etc/trust}]
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: spot, operator: DoesNotExist}]}}
priorityClassName: platform
commonLabels: {team: platform, app.kubernetes.io/component: overruled}
podLabels: {mesh: "off"}
podAnnotations: {note: "true"}
serviceAccount: {name: watcher, annotations: {role: watcher}}
metrics:
  serviceMonitor: {enabled: true, labels: {release: monitoring}}
  prometheusRule: {enabled: true, disabled: [NotebooksFailing], runbookUrl: "https://example.com/alerts"}
  dashboard: {enabled: true}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {name: monitoring}}}]
  databaseFrom: [{podSelector: {matchLabels: {app: reports}}}]
