"""The commonest built-in kinds, for when there is no cluster to ask."""

from hookop.core.resources import Resource


def _usual(api_version: str, kind: str, plural: str, short: str = "", *, namespaced: bool = True) -> Resource:
    group, _, version = api_version.rpartition("/")
    return Resource(group, version, plural, kind, kind.lower(), frozenset(short.split()), namespaced=namespaced)


_RBAC = "rbac.authorization.k8s.io/v1"

USUAL = (
    _usual("v1", "ConfigMap", "configmaps", "cm"),
    _usual("v1", "Endpoints", "endpoints", "ep"),
    _usual("v1", "Event", "events", "ev"),
    _usual("v1", "Namespace", "namespaces", "ns", namespaced=False),
    _usual("v1", "Node", "nodes", "no", namespaced=False),
    _usual("v1", "PersistentVolume", "persistentvolumes", "pv", namespaced=False),
    _usual("v1", "PersistentVolumeClaim", "persistentvolumeclaims", "pvc"),
    _usual("v1", "Pod", "pods", "po"),
    _usual("v1", "Secret", "secrets"),
    _usual("v1", "Service", "services", "svc"),
    _usual("v1", "ServiceAccount", "serviceaccounts", "sa"),
    _usual("apps/v1", "DaemonSet", "daemonsets", "ds"),
    _usual("apps/v1", "Deployment", "deployments", "deploy"),
    _usual("apps/v1", "ReplicaSet", "replicasets", "rs"),
    _usual("apps/v1", "StatefulSet", "statefulsets", "sts"),
    _usual("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", "hpa"),
    _usual("batch/v1", "CronJob", "cronjobs", "cj"),
    _usual("batch/v1", "Job", "jobs"),
    _usual("networking.k8s.io/v1", "Ingress", "ingresses", "ing"),
    _usual("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", "netpol"),
    _usual("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", "pdb"),
    _usual(_RBAC, "ClusterRole", "clusterroles", namespaced=False),
    _usual(_RBAC, "ClusterRoleBinding", "clusterrolebindings", namespaced=False),
    _usual(_RBAC, "Role", "roles"),
    _usual(_RBAC, "RoleBinding", "rolebindings"),
)
