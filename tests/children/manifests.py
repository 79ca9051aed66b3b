"""Children of common kinds, with empty, false and defaulted fields among the usual ones."""

LABELS = {"app": "a"}
RBAC = "rbac.authorization.k8s.io"


def pod(**more):
    container = {
        "name": "main",
        "image": "i",
        "command": ["a", "b"],
        "args": [],
        "envFrom": [],
        "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}, {"name": "C", "value": ""}],
        "ports": [{"name": "tcp", "containerPort": 53}, {"name": "udp", "containerPort": 53, "protocol": "UDP"}],
        "resources": {"limits": {"memory": "1Gi", "cpu": "1000m"}},
        "livenessProbe": {"httpGet": {"port": 53}},
        "securityContext": {"privileged": False},
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch", "readOnly": False}],
    }
    spec = {
        "initContainers": [{"name": "first", "image": "i", "env": []}, {"name": "second", "image": "i"}],
        "containers": [container],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
        "hostNetwork": False,
        "nodeSelector": {},
        "tolerations": [],
        "securityContext": {},
    }
    return {"metadata": {"labels": LABELS}, "spec": spec | more}


def small_pod(**more):
    spec = {"containers": [{"name": "main", "image": "i", "resources": {}}], "volumes": [], "tolerations": []}
    return {"metadata": {"labels": LABELS, "annotations": {}}, "spec": spec | more}


def of(api_version, kind, **content):
    return {"apiVersion": api_version, "kind": kind, **content}


_SELECTOR = {"matchLabels": LABELS}
_BACKEND = {"service": {"name": "s", "port": {"number": 80}}}
_CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
_PORTS = [{"name": "tcp", "port": 53}, {"name": "udp", "port": 53, "protocol": "UDP"}, {"name": "web", "port": 80}]
_CONTENTS = {
    "config": of("v1", "ConfigMap", data={"a": "1", "empty": ""}, binaryData={}),
    "secret": of("v1", "Secret", type="Opaque", data={"a": "YQ==", "b": "YQ=="}),
    "service": of("v1", "Service", spec={"type": "ClusterIP", "selector": LABELS, "ports": _PORTS, "externalIPs": []}),
    "account": of("v1", "ServiceAccount", automountServiceAccountToken=False, imagePullSecrets=[], secrets=[]),
    "deployment": of(
        "apps/v1",
        "Deployment",
        spec={
            "replicas": 0,
            "paused": False,
            "strategy": {"type": "Recreate"},
            "selector": _SELECTOR,
            "template": pod(),
        },
    ),
    "stateful": of(
        "apps/v1",
        "StatefulSet",
        spec={
            "serviceName": "s",
            "selector": _SELECTOR,
            "template": small_pod(nodeSelector={"a": "b"}),
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": _CLAIM}],
        },
    ),
    "daemon": of("apps/v1", "DaemonSet", spec={"selector": _SELECTOR, "template": small_pod()}),
    "cron": of(
        "batch/v1",
        "CronJob",
        spec={
            "schedule": "0 * * * *",
            "suspend": False,
            "concurrencyPolicy": "Forbid",
            "jobTemplate": {"metadata": {}, "spec": {"template": small_pod(restartPolicy="Never")}},
        },
    ),
    "deny-all": of(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        spec={"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "ingress": [], "egress": []},
    ),
    "allow-some": of(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        spec={"podSelector": _SELECTOR, "ingress": [{"from": [{"namespaceSelector": {}}], "ports": [{"port": 80}]}]},
    ),
    "ingress": of(
        "networking.k8s.io/v1",
        "Ingress",
        spec={
            "defaultBackend": _BACKEND,
            "tls": [],
            "rules": [{"host": "a", "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": _BACKEND}]}}],
        },
    ),
    "role": of(
        f"{RBAC}/v1",
        "Role",
        rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"], "resourceNames": []}],
    ),
    "binding": of(f"{RBAC}/v1", "RoleBinding", roleRef={"apiGroup": RBAC, "kind": "Role", "name": "r"}, subjects=[]),
    "budget": of("policy/v1", "PodDisruptionBudget", spec={"minAvailable": 0, "selector": {}}),
    "scaler": of(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        spec={"scaleTargetRef": of("apps/v1", "Deployment", name="d"), "minReplicas": 1, "maxReplicas": 3},
    ),
    "custom": of(
        "test.example/v1",
        "Gadget",
        spec={"one": {"only": 1}, "deep": {"er": {"off": False}}, "args": [], "none": {}, "list": [{"a": 1}, 2]},
    ),
}
MANIFESTS = {
    name: content | {"metadata": {"name": name, "labels": LABELS, "annotations": {"note": ""}}}
    for name, content in _CONTENTS.items()
}

_POD = ("spec", "template", "spec")
_MAIN = (*_POD, "containers", 0)
# A child, a path in it, and the value to put there or a function of the one that is.
SWAPS = [
    ("deny-all", ("spec", "ingress"), [{}]),
    ("deny-all", ("spec", "podSelector"), _SELECTOR),
    ("binding", ("subjects",), [{"kind": "Group", "name": "g", "apiGroup": RBAC}]),
    ("custom", ("spec", "one"), {}),
    ("custom", ("spec", "one", "only"), 2),
    ("custom", ("spec",), lambda spec: {key: value for key, value in spec.items() if key != "args"}),
    ("service", ("spec", "ports"), lambda ports: ports[1:]),
    ("service", ("spec", "ports", 2, "port"), 81),
    ("budget", ("spec",), {"maxUnavailable": 1, "selector": {}}),
    ("ingress", ("spec", "defaultBackend"), {"resource": {"kind": "Bucket", "name": "b"}}),
    ("deployment", (*_POD, "initContainers"), lambda containers: containers[::-1]),
    ("deployment", (*_POD, "volumes", 0), {"name": "scratch", "hostPath": {"path": "/scratch"}}),
    ("deployment", (*_MAIN, "env", 0), {"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}),
    ("deployment", (*_MAIN, "livenessProbe"), {"exec": {"command": ["true"]}}),
    ("deployment", (*_MAIN, "ports", 0, "containerPort"), 54),
]
