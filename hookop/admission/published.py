"""Reading the webhooks that are in the cluster, where others may have written too."""

import base64
from collections.abc import Iterable, Sequence

from hookop.admission.configuration import NAMESPACE_LABEL
from hookop.core.annotations import PROBE_LABEL
from hookop.core.documents import Object, lookup
from hookop.tls.certificates import joined


def webhooks_of(configuration: Object | None) -> list[Object]:
    """None, for a configuration that is missing or empty."""
    return (configuration or {}).get("webhooks") or []


def trusted_by(webhooks: Iterable[Object]) -> bytes:
    """Every CA that they name."""
    return joined(*(base64.b64decode(each["clientConfig"].get("caBundle") or "") for each in webhooks))


def probe_of(webhook: Object) -> str | None:
    """The value of the label that it answers to, if it is the probe."""
    value: str | None = lookup(webhook, ("objectSelector", "matchLabels", PROBE_LABEL))
    return value


def address_of(probe: Object) -> str:
    """Where the API server sends its reviews, in words. A Service is one address on any port."""
    if service := probe["clientConfig"].get("service"):
        return f"the Service {service['namespace']}/{service['name']}"
    url: str = probe["clientConfig"]["url"]
    return url.removesuffix("/admission/stamp")


def kinds_of(webhooks: Iterable[Object]) -> set[str]:
    """Those that they hook, as `plural.group`."""
    return {
        f"{resource.partition('/')[0]}.{group}".rstrip(".")
        for webhook in webhooks
        if not probe_of(webhook)
        for rule in webhook.get("rules") or ()
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def with_additions(wanted: Sequence[Object], present: Sequence[Object]) -> list[Object]:
    """`wanted`, with what others have added to each `namespaceSelector`. AKS would only add it again."""
    found = {webhook["name"]: webhook.get("namespaceSelector") or {} for webhook in present}
    return [
        webhook | {"namespaceSelector": _selector(webhook["namespaceSelector"], found.get(webhook["name"], {}))}
        for webhook in wanted
    ]


def would_lose(present: Iterable[Object], wanted: Sequence[Object]) -> bool:
    """Whether any of `present` is not among `wanted`, wherever each sends its reviews."""
    present = [each for each in present if not probe_of(each)]
    kept = [each | {"clientConfig": None} for each in with_additions(wanted, present)]
    return any(each | {"clientConfig": None} not in kept for each in present)


def _selector(wanted: Object, found: Object) -> Object:
    """hookop selects by a namespace's name alone, so all else is someone else's."""
    own, expressions = wanted.get("matchExpressions", []), found.get("matchExpressions", [])
    if own == [each for each in expressions if each["key"] == NAMESPACE_LABEL]:
        return found  # in its own order, so that it compares equal
    others = [each for each in expressions if each["key"] != NAMESPACE_LABEL]
    return {key: value for key, value in (found | {"matchExpressions": own + others}).items() if value}
