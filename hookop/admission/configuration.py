"""The webhook configuration that an operator wants."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from hookop.admission.conditions import within_filters
from hookop.controller.scope import WatchScope
from hookop.core.annotations import PROBE_LABEL, Identity
from hookop.core.documents import Object, encode
from hookop.core.resources import LEASES, Resource
from hookop.handlers.catalog import Catalog
from hookop.handlers.declarations import Declaration
from hookop.handlers.filters import PRESENT, MetaFilter, Presence
from hookop.handlers.kinds import HandlerKind
from hookop.options import Service

NAMESPACE_LABEL = "kubernetes.io/metadata.name"
# A request for a Namespace gives that one as its namespace.
_CLUSTER_SCOPED = (
    "!has(request.namespace) || request.namespace == '' "
    "|| (request.resource.group == '' && request.resource.resource == 'namespaces')"
)
# How long a write waits for an operator that has hung, before it goes through unstamped.
_TIMEOUT_SECONDS = 5
# The most that the API server allows.
_HANDLER_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Endpoint:
    """How the API server reaches the operator: by a base URL or through a Service."""

    url: str | None
    service: Service | None
    trusted: bytes

    def client_config(self, path: str) -> Object:
        config: Object = {"caBundle": base64.b64encode(self.trusted).decode()} if self.trusted else {}
        if service := self.service:
            config["service"] = {
                "namespace": service.namespace,
                "name": service.name,
                "port": service.port,
                "path": path,
            }
        else:
            config["url"] = f"{(self.url or '').rstrip('/')}{path}"
        return config

    def __str__(self) -> str:
        return f"the Service {self.service.namespace}/{self.service.name}" if self.service else str(self.url)


@dataclass(frozen=True, slots=True)
class WebhookConfiguration:
    identity: Identity
    catalog: Catalog
    scope: WatchScope
    endpoint: Endpoint
    failure_policy: str = "Ignore"
    spared_namespaces: Sequence[str] = ()
    """Left out for built-in kinds, so that an operator that is down cannot keep itself or the cluster down."""

    @property
    def name(self) -> str:
        return self.identity.manager

    def mutating(self) -> list[Object]:
        """Every field is spelled out, defaults too, so that what is read back compares equal."""
        webhooks = [
            *self._admitting(HandlerKind.MUTATE),
            *self._stamps(),
        ]  # in order, so the stamp counts what mutators did
        return [*webhooks, self._probe(probe_value(webhooks))]

    def validating(self) -> list[Object]:
        return self._admitting(HandlerKind.VALIDATE)

    @property
    def may_validate(self) -> bool:
        awaited = (each for declarations in self.catalog.missing.values() for each in declarations)
        return bool(self.validating()) or any(each.kind is HandlerKind.VALIDATE for each in awaited)

    def _admitting(self, kind: HandlerKind) -> list[Object]:
        return [
            self._for_handler(handlers.resource, slug, declaration)
            for handlers in (*self.catalog, *self.catalog.foreseen())
            for slug, declaration in handlers.admitting[kind].items()
        ]

    def _for_handler(self, resource: Resource, slug: str, declaration: Declaration) -> Object:
        options = declaration.webhook
        name = ".".join(filter(None, (slug, resource.plural, resource.version, resource.group))).replace("*", "any")
        rule = _rule(resource, options.operations, options.subresource)
        webhook = self._webhook(name, f"/admission/{declaration.kind}/{slug}", [rule]) | {
            "failurePolicy": "Ignore" if options.ignore_failures else "Fail",
            "namespaceSelector": self._namespaces(resource.built_in and resource.group != "*"),
            "objectSelector": _selector(declaration.filter.labels),
            "reinvocationPolicy": "Never",  # or every stamp would have each mutator called again
            "sideEffects": "NoneOnDryRun" if options.side_effects else "None",
            "timeoutSeconds": _HANDLER_SECONDS,
        }
        if conditions := self._within_globs():
            webhook["matchConditions"] = conditions
        if declaration.kind is HandlerKind.VALIDATE:
            del webhook["reinvocationPolicy"]
        return webhook

    def _stamps(self) -> list[Object]:
        stamped = [handlers for handlers in self.catalog if handlers.stamped]
        # Without has(), every write that names no manager would fail.
        manager = "request.options.fieldManager"
        bookkeeping = {
            "name": "not-bookkeeping",
            "expression": f"!has({manager}) || {manager} != '{self.name}'",
        }
        return [
            self._webhook(
                f"stamp-{label}",
                "/admission/stamp",
                [_rule(each.resource, ["CREATE", "UPDATE"]) for each in kinds],
            )
            | {
                "namespaceSelector": self._namespaces(built_in),
                "matchConditions": [bookkeeping, *self._within_globs(), *within_filters(self.identity, kinds)],
            }
            for label, built_in in (("custom", False), ("built-in", True))
            if (kinds := [each for each in stamped if each.resource.built_in is built_in])
        ]

    def _probe(self, value: str) -> Object:
        """It matches nothing but the operator's own dry run, and fails so that the API server says why."""
        selector = {"matchLabels": {PROBE_LABEL: value}}
        webhook = self._webhook("probe", "/admission/stamp", [_rule(LEASES, ["CREATE"])])
        return webhook | {"objectSelector": selector, "failurePolicy": "Fail"}

    def _webhook(self, name: str, path: str, rules: list[Object]) -> Object:
        return {
            "name": f"{name}.{self.identity.prefix}",
            "clientConfig": self.endpoint.client_config(path),
            "rules": rules,
            "admissionReviewVersions": ["v1"],
            "failurePolicy": self.failure_policy,
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "None",
            "timeoutSeconds": _TIMEOUT_SECONDS,
        }

    def _within_globs(self) -> list[Object]:
        """No selector can express a glob, and other namespaces must not depend on the operator being up."""
        if not self.scope.has_globs:
            return []
        expression = f"{_CLUSTER_SCOPED} || {self.scope.as_cel('request.namespace')}"
        return [{"name": "watched-namespaces", "expression": expression}]

    def _namespaces(self, built_in: bool) -> Object:
        if self.scope.namespaces and not self.scope.has_globs:  # naming a namespace is asking for it
            operator, values = "In", self.scope.namespaces
        elif built_in and self.spared_namespaces:
            operator, values = "NotIn", self.spared_namespaces
        else:
            return {}
        return {"matchExpressions": [{"key": NAMESPACE_LABEL, "operator": operator, "values": sorted(set(values))}]}


def probe_value(webhooks: Sequence[Object]) -> str:
    """Differs with the configuration, so an answer to the probe shows that this very one is in effect."""
    return hashlib.sha256(encode(webhooks)).hexdigest()[:16]


def _selector(labels: MetaFilter) -> Object:
    """What the API server can check by itself, so that other objects do not depend on the operator being up."""
    expressions = [
        {"key": key, "operator": "Exists" if wanted is PRESENT else "DoesNotExist"}
        if isinstance(wanted, Presence)
        else {"key": key, "operator": "In", "values": [str(wanted)]}
        for key, wanted in labels.items()
        if not callable(wanted)
    ]
    return {"matchExpressions": expressions} if expressions else {}


def _rule(resource: Resource, operations: list[str], subresource: str | None = None) -> Object:
    return {
        "apiGroups": [resource.group],
        "apiVersions": [resource.version],
        "resources": [f"{resource.plural}/{subresource}" if subresource else resource.plural],
        "operations": operations,
        "scope": "*",
    }
