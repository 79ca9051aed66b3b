# `hookop manifests FILE` prints operatorName, handlers, namespaces, rbac and crds for your handlers.

# The operator's --name. It is in the annotations' keys, so keep it for good. One release per name in a cluster.
operatorName: default

image:
  # Required: one built from hookop's Dockerfile, or FROM that.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

handlers:
  # Relative to the image's working directory, or to the ConfigMap if there is one.
  files: []
  modules: []
  # An existing ConfigMap with those files.
  configMap: ""
  # Or the text of one file, in place of `files`: --set-file handlers.source=handlers.py
  source: ""
  # They are written for kopf: run with --kopf.
  kopf: false

# Names or globs; none for all. With names only, the operator gets a Role in each instead of a ClusterRole.
namespaces: []

rbac:
  create: true
  # For namespaced kinds; granted in `namespaces`.
  rules: []
  # For cluster-scoped kinds.
  clusterRules: []
  # For single namespaces, by name, whether or not they are watched.
  namespaceRules: {}
  # For what `hookop.needs` does not declare; granted like `rules`.
  extraRules: []

# CustomResourceDefinitions to install and upgrade with the release. An uninstall leaves them.
crds: []

serviceAccount:
  create: true
  name: ""
  annotations: {}

webhook:
  enabled: true
  # Fail refuses writes to handled kinds while no replica answers.
  failurePolicy: Ignore
  # Hook built-in kinds in kube-system and the release's namespace too.
  systemNamespaces: false

tls:
  # generated: hookop makes and renews it. certManager: a Certificate. secret: your own, in `secretName`.
  source: generated
  secretName: ""
  # For certManager; by default a self-signed Issuer.
  issuerRef: {}
  # A ConfigMap whose ca.crt signed the API server's client certificate. No one else then gets reviews answered.
  clientCaConfigMap: ""

# Handlers in `hookop serve`, apart from the loop.
split:
  enabled: false
  # Run `hookop watch` as that loop. Turn it off where Metacontroller is the loop.
  watch: true
  # A Secret whose `token` POST /reconcile accepts, as Metacontroller needs.
  tokenSecret: ""

replicas: 2
# Above 1, the objects are spread over the replicas in this many parts. Otherwise one replica leads.
# To end the sharding set it to 1, which leaves the old replicas their permissions.
shards:
leaseDurationSeconds: 15
logFormat: json
extraArgs: []
env: []
envFrom: []
volumes: []
volumeMounts: []

resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 512Mi}

# 5 s to leave the Service, 25 for handlers (settings.execution.shutdown_grace), and the rest to store and release.
terminationGracePeriodSeconds: 45

podSecurityContext:
  runAsNonRoot: true
  # On OpenShift, which assigns the ids, these two are left out unless you change them.
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# By default replicas prefer different nodes.
affinity: {}

service:
  port: 443

podDisruptionBudget:
  enabled: true

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# How the dashboard and the alerts pick this release's series, as in `app="db"`. By default, by the labels
# `namespace` and `job` that the ServiceMonitor gives them.
metricsSelector: ""

# A ConfigMap that Grafana's sidecar loads.
dashboard:
  enabled: false
  # Where the sidecar looks; by default the release's namespace.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

# Alerts, for the Prometheus operator.
prometheusRule:
  enabled: false
  # On the PrometheusRule, for your Prometheus's ruleSelector.
  labels: {}
  # On each alert, for routing.
  alertLabels: {}
  # Names of alerts to leave out.
  disabled: []
  # How long there may be no leader, a broken watch, or a failed object.
  for: 5m
  # How long errors or a backlog may last.
  sustainedFor: 15m
  behindSeconds: 900
  runningSeconds: 600
  # The share of a handler's calls that may fail.
  failureRatio: 0.5
  queueDepth: 100

tracing:
  # A collector's OTLP/HTTP address, as in http://collector.monitoring:4318.
  endpoint: ""
  # More OTEL_* variables. Unlike `env`, they also reach `hookop watch`.
  env: []

networkPolicy:
  enabled: false
  # Who may reach the one port; none for anyone. It must take in the API server, which is usually an ipBlock.
  from: []
