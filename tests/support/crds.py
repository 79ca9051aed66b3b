"""Custom resources for tests."""

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def crd(
    kind,
    *,
    group="test.example",
    status=True,
    scale=False,
    namespaced=True,
    spec_schema=ANYTHING,
    status_schema=ANYTHING,
):
    plural = f"{kind.lower()}s"
    subresources = {"status": {}} if status else {}
    if scale:
        subresources["scale"] = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    schema = {"type": "object", "properties": {"spec": spec_schema, "status": status_schema}}
    version = {"name": "v1", "served": True, "storage": True, "subresources": subresources}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"plural": plural, "kind": kind, "shortNames": [f"{kind.lower()[:3]}x"]},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


# Installed in every test's cluster.
STANDING = [crd("Widget", scale=True), crd("Gadget", status=False), crd("Planet", namespaced=False)]
