"""A parent with three children, whose pods restart when its spec or its Secret changes."""

import base64
import hashlib

from common import ITEMS, report

import hookop


@hookop.on.sync(
    *ITEMS,
    children=["configmaps", "services", "deployments.apps"],
    related={"secrets": lambda spec: spec.get("secret")},
)
async def app(name, spec, related):
    if (secret := related["secrets"].get(spec.get("secret"))) is None:
        report(name, spec["value"])
        return None
    labels, value = {"app": name}, str(spec["value"])
    metadata = {"name": name, "labels": labels}
    checksum = hashlib.sha256(base64.b64decode(secret["data"]["key"])).hexdigest()
    sources = [{"configMapRef": {"name": name}}, {"secretRef": {"name": spec["secret"]}}]
    template = {
        "metadata": {"labels": labels, "annotations": {"value": value, "secret": checksum}},
        "spec": {"containers": [{"name": "app", "image": "app:1", "envFrom": sources}]},
    }
    service = {"clusterIP": "None", "selector": labels, "ports": [{"port": 80}]}
    deployment = {"selector": {"matchLabels": labels}, "template": template}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {**spec["settings"], "value": value}},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
    ]
