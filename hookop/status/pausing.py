"""Pausing and unpausing: one annotation, written to the API server, so that neither needs a running operator."""

from hookop.core.pause import pause_of
from hookop.kube.client import MERGE_PATCH, Client
from hookop.kube.errors import ApiError
from hookop.status.inspector import Inspector
from hookop.status.reports import ObjectReport


async def set_pause(inspector: Inspector, namespace: str | None, name: str, text: str | None) -> ObjectReport:
    """Store the annotation, or with None remove it. Where it says so already, nothing is written."""
    body, identity = await inspector.read(namespace, name), inspector.identity
    if pause_of(body, identity) != text:
        # At the operator's version, as a write at another may drop what that one cannot show.
        versions = (each for each in (inspector.resource, *inspector.served) if each.name == inspector.resource.name)
        version = next(each for each in versions if each.api_version == body["apiVersion"])
        patch = {"metadata": {"uid": body["metadata"]["uid"], "annotations": {identity.keys(body).paused: text}}}
        query = {"fieldManager": f"{identity.manager}.pause"}
        body = await inspector.client.patch(version.url(namespace, name), patch, query, kind=MERGE_PATCH)
    return await inspector.report(body)


async def whoami(client: Client) -> str:
    """Empty where the cluster does not tell: that is no reason to refuse a pause."""
    try:
        review = await client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    except ApiError:
        return ""
    return str(review["status"]["userInfo"].get("username", ""))
