"""The DecoratorControllers that point Metacontroller at `hookop serve`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from hookop.children.declarations import missing_kinds, owned_kinds
from hookop.children.owned import OwnedKinds
from hookop.core.annotations import Identity
from hookop.core.declarations import Reason
from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.errors import OperatorError
from hookop.handlers.catalog import Catalog, ResourceHandlers
from hookop.handlers.registry import OperatorRegistry, check
from hookop.handlers.related import Picker
from hookop.handlers.signatures import describe

SecretKey = tuple[str, str, str]
"""Namespace, name and key."""

# Its finalizer is `decoratorcontroller-NAME`, in the 63 characters that Kubernetes allows.
_MAX_NAME = 43
# Metacontroller does not notice a restart of the server, whose resume handlers and new code wait for this.
_RESYNC_SECONDS = 60
_NOT_IN_GENERATION = ("body", "meta", "labels", "annotations", "status", "memo", "cache")


@dataclass(frozen=True, slots=True, kw_only=True)
class Hooks:
    url: str
    token: SecretKey
    ca: SecretKey | str
    """In a Secret, or as PEM."""
    version: str = "v2"

    def at(self, path: str) -> Object:
        webhook = {
            "url": self.url.rstrip("/") + path,
            "authorization": {"type": "Bearer", "secretRef": _reference(self.token)},
            "caBundle": {"inline": self.ca} if isinstance(self.ca, str) else {"secretRef": _reference(self.ca)},
        }
        return {"version": self.version, "webhook": webhook}


def decorator_controllers(
    registry: OperatorRegistry, served: Sequence[Resource], identity: Identity, hooks: Hooks
) -> list[Object]:
    """One for each kind, as children and the finalizer are set for a whole DecoratorController."""
    if hooks.version not in ("v1", "v2"):
        raise OperatorError(f"Metacontroller's hook versions are v1 and v2, not {hooks.version!r}.")
    if not hooks.url.startswith("https://"):
        raise OperatorError(f"The server is reached by a base URL such as https://host:9443, not {hooks.url!r}.")
    check(registry, has_watch=False)
    if missing := missing_kinds(registry, served):
        raise OperatorError(f"The cluster does not serve {missing[0]}: install its CRD first.")
    catalog = Catalog.of(registry, served)
    by_parent = owned_kinds(catalog, Picker(served))
    if not any(handlers.written for handlers in catalog):
        raise OperatorError("No handler is of a kind that Metacontroller could call for.")
    return [
        _controller(handlers, by_parent.get(handlers.resource) or OwnedKinds(handlers.resource), identity, hooks)
        for handlers in catalog
        if handlers.written
    ]


def _controller(handlers: ResourceHandlers, owned: OwnedKinds, identity: Identity, hooks: Hooks) -> Object:
    _check_pickers(handlers, Picker(owned.related))
    calls = {"sync": hooks.at("/reconcile")}
    if any(Reason.DELETE in handler.reasons for handler in handlers.changing):
        calls["finalize"] = hooks.at("/reconcile")
    if owned.related:
        calls["customize"] = hooks.at("/customize")
    spec = {"resources": [_rule(owned.parent)], "resyncPeriodSeconds": _RESYNC_SECONDS, "hooks": calls}
    if owned.children:
        spec["attachments"] = [
            _rule(kind) | {"updateStrategy": {"method": strategy.value}} for kind, strategy in owned.children.items()
        ]
    return {
        "apiVersion": "metacontroller.k8s.io/v1alpha1",
        "kind": "DecoratorController",
        "metadata": {"name": _name(f"{identity.manager}-{owned.parent.name}")},
        "spec": spec,
    }


def _check_pickers(handlers: ResourceHandlers, kinds: Picker) -> None:
    for declaration in (each for each in handlers.declarations if each.traits.reasons):
        for word, picker in declaration.related.items():
            if handlers.resource.namespaced and not kinds.kind(word, declaration).namespaced:
                raise OperatorError(
                    f"{describe(declaration.signature.fn)}: related= picks {word}, which are in no namespace, but "
                    "Metacontroller may not fetch those for an object that is in one. Use `hookop watch`."
                )
            if beyond := [name for name in _NOT_IN_GENERATION if picker.asks_for([name])]:
                raise OperatorError(
                    f"{describe(declaration.signature.fn)}: related= picks {word} by {beyond[0]}, but Metacontroller "
                    "picks anew only when the spec changes. Pick by spec, name and namespace, or use `hookop watch`."
                )


def _name(whole: str) -> str:
    if len(whole) <= _MAX_NAME:
        return whole
    return f"{whole[: _MAX_NAME - 9].rstrip('.-')}-{hashlib.sha256(whole.encode()).hexdigest()[:8]}"


def _rule(kind: Resource) -> Object:
    return {"apiVersion": kind.api_version, "resource": kind.plural}


def _reference(key: SecretKey) -> Object:
    return dict(zip(("namespace", "name", "key"), key, strict=True))
