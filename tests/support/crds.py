"""Custom resources for tests."""

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def crd(
    kind,
    *,
    group="test.example",
    status=True,
    scale=False,
    namespaced=True,
    short_names=(),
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
            "names": {"plural": plural, "kind": kind, "shortNames": list(short_names)},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


# Installed in every test's cluster.
STANDING = [
    crd("Widget", scale=True, short_names=["widx"]),
    crd("Gadget", status=False, short_names=["gadx"]),
    crd("Planet", namespaced=False),
]
