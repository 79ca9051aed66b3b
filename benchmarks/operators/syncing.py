"""A sync handler that reads the Secrets which the spec picks, and returns as many children as it asks for."""

from common import ITEMS, report

import hookop


@hookop.on.sync(*ITEMS, children=["configmaps"], related={"secrets": lambda spec: spec.get("pick")})
async def children(name, spec, related):
    if "pick" not in spec or related["secrets"]:
        report(name, spec["value"])
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"{name}-{n}"}, "data": {"n": str(n)}}
        for n in range(spec.get("children", 0))
    ]
