"""An App runs an image behind a Service, with settings from a shared ConfigMap and its own overrides."""

import hashlib
import json

import hookop


@hookop.on.sync(
    "apps.example.com",
    children=["configmaps", "deployments.apps", "services"],
    related={"configmaps": lambda spec: spec["defaults"]},
)
def app(name, spec, children, related, patch):
    defaults = related["configmaps"].get(spec["defaults"])
    if defaults is None:  # nothing is pruned, and its creation wakes this App at once
        raise hookop.TemporaryError(f"there is no ConfigMap {spec['defaults']}")
    settings = defaults.get("data", {}) | spec.get("settings", {})

    running = children["deployments.apps"].get(name)
    patch.status["readyReplicas"] = running.status.get("readyReplicas", 0) if running else 0

    manifests = [manifest("v1", "ConfigMap", f"{name}-settings", data=settings), deployment(name, spec, settings)]
    if "port" in spec:  # take the port away, and the Service is pruned
        ports = [{"port": 80, "targetPort": spec["port"]}]
        manifests.append(manifest("v1", "Service", name, spec={"selector": {"app": name}, "ports": ports}))
    return manifests


def deployment(name, spec, settings):
    # Pods read their environment once, so new settings must make a new pod template.
    checksum = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    container = {"name": "app", "image": spec["image"], "envFrom": [{"configMapRef": {"name": f"{name}-settings"}}]}
    template = {
        "metadata": {"labels": {"app": name}, "annotations": {"example.com/settings": checksum}},
        "spec": {"containers": [container]},
    }
    wanted = {"replicas": spec["replicas"], "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "Deployment", name, spec=wanted)


def manifest(api_version, kind, name, **content):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **content}
