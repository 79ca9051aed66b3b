"""A small blocking client for tests."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

from hookop.core.annotations import DEFAULT_NAME, Identity
from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.core.status import ObjectState
from hookop.crds.install import install
from hookop.errors import RequestError
from hookop.handlers.types import Body
from hookop.kube.apply import apply_manifests
from hookop.kube.client import JSON, Client, Query
from hookop.kube.credentials import DefaultLogin
from hookop.kube.errors import ApiError
from hookop.kube.manifests import manifests_in, read_manifests
from hookop.kube.objects import Objects, ServedKinds
from hookop.logs import log
from hookop.models.kind import Kind, definition_of
from hookop.status.inspector import Inspector
from hookop.status.reports import ObjectReport
from hookop.testing.background import BackgroundLoop
from hookop.testing.waiting import TIMEOUT, wait_until


class Cluster:
    """A context manager. `resource` is one word, as for kubectl; a refused request raises ApiError."""

    def __init__(self, kubeconfig: str | os.PathLike[str], namespace: str = "default") -> None:
        self.kubeconfig, self.namespace = Path(kubeconfig), namespace
        self._client = Client(DefaultLogin(str(kubeconfig)))

    def __enter__(self) -> Self:
        self._background, self._kinds = BackgroundLoop(), ServedKinds(self._client)
        self._background.run(self._client.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        self._background.run(self._client.__aexit__())
        self._background.close()

    def apply(self, *sources: Object | str | os.PathLike[str]) -> list[Object]:
        """Apply manifests, files or folders of them, or the CRDs of Kinds. It returns once new kinds are served."""
        defined = [definition_of(source) for source in sources if isinstance(source, Kind)]
        installed = self._background.run(install(self._client, defined))
        manifests = [
            manifest
            for source in sources
            if not isinstance(source, Kind)
            for manifest in (
                manifests_in(source, "A manifest") if isinstance(source, dict) else read_manifests(Path(source))
            )
        ]
        applied = self._background.run(apply_manifests(self._client, manifests, self.namespace))
        for manifest in applied:
            if manifest["kind"] == "CustomResourceDefinition":
                name = manifest["metadata"]["name"]
                wait_until(partial(self._serves, name), f"{name} to be served")
        return [*installed, *applied]

    def create(self, resource: str, name: str, *, namespace: str | None = None, **fields: Any) -> Object:
        """As in `cluster.create("databases", "db", spec={"size": 1})`."""
        kind = self._resolve(resource)
        metadata = {"name": name, **fields.pop("metadata", {})}
        body = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, **fields}
        return self._background.run(self._objects.create(body, namespace))

    def get(self, resource: str, name: str, *, namespace: str | None = None) -> Object | None:
        """The object, or None where there is none."""
        try:
            return self._background.run(self._objects.get(resource, name, namespace))
        except ApiError as error:
            if error.code != 404:
                raise
            return None  # its CRD has gone too

    def patch(
        self,
        resource: str,
        name: str,
        *,
        namespace: str | None = None,
        subresource: str | None = None,
        **fields: Any,
    ) -> Object:
        """A merge patch, as in `cluster.patch("databases", "db", spec={"size": 2})`."""
        return self._background.run(self._objects.patch(resource, name, fields, namespace, subresource=subresource))

    def delete(self, resource: str, name: str, *, namespace: str | None = None) -> None:
        """Ask for its deletion. A finalizer may still hold it: see `wait_gone`."""
        self._background.run(self._objects.delete(resource, name, namespace, propagation=None, missing_ok=False))

    def wait_converged(
        self,
        resource: str,
        name: str,
        *,
        namespace: str | None = None,
        operator: str = DEFAULT_NAME,
        timeout: float = TIMEOUT,
    ) -> Object:
        """Return the object once every handler has finished on it as it now stands, as `hookop wait` judges."""
        last: ObjectReport | None = None
        kind = self._resolve(resource)
        inspector = Inspector(self._client, Identity(operator), kind, served=self._kinds.served)

        def converged() -> Object | None:
            nonlocal last
            try:
                body = self._background.run(inspector.read(namespace or self.namespace, name))
            except RequestError as error:
                if error.status != 404:
                    raise
                last = None
                return None
            if (last := self._background.run(inspector.report(body))).state is ObjectState.PAUSED:
                raise RuntimeError(f"{resource}/{name} will not converge, as it is paused: {last.error}")
            if not last.converged:
                return None
            for note in last.unchecked:
                log.warning("%s/%s: %s", resource, name, note)
            return body if body["apiVersion"] == kind.api_version else self.get(resource, name, namespace=namespace)

        def what() -> str:
            handlers = ", ".join(f"{h.id} {h.state}" for h in last.handlers) if last else ""
            found = f"it is {last.state} ({last.error or handlers})" if last else "it does not exist"
            return f"{resource}/{name} to converge: {found}"

        return wait_until(converged, what, timeout)

    def wait_for(
        self,
        resource: str,
        name: str,
        condition: Callable[[Body], object] = bool,
        *,
        namespace: str | None = None,
        timeout: float = TIMEOUT,
    ) -> Object:
        """Return the object once it exists and meets the condition. One that raises KeyError is not yet met."""
        last: Object | None = None

        def met() -> Object | None:
            nonlocal last
            last = self.get(resource, name, namespace=namespace)
            with contextlib.suppress(KeyError):
                return last if last and condition(Body(last)) else None
            return None

        def what() -> str:
            found = f"its status is {last.get('status')}" if last else "it does not exist"
            return f"{resource}/{name} to meet the condition: {found}"

        return wait_until(met, what, timeout)

    def wait_gone(self, resource: str, name: str, *, namespace: str | None = None, timeout: float = TIMEOUT) -> None:
        """Return once the object no longer exists."""
        wait_until(lambda: self.get(resource, name, namespace=namespace) is None, f"{resource}/{name} to go", timeout)

    def url(
        self,
        resource: str,
        name: str | None = None,
        *,
        namespace: str | None = None,
        subresource: str | None = None,
    ) -> str:
        """The path of a collection, an object or a subresource, for `request`."""
        return self._resolve(resource).url(namespace or self.namespace, name, subresource)

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
    ) -> Any:
        """Any other request."""
        return self._background.run(self._client.send(method, path, body, query, content_type=content_type)).body

    def _serves(self, resource: str) -> bool:
        with contextlib.suppress(LookupError, ApiError):
            return bool(self.request("GET", self.url(resource), query={"limit": 1}))
        return False

    def _resolve(self, word: str) -> Resource:
        return self._background.run(self._kinds.named(word))

    @property
    def _objects(self) -> Objects:
        return Objects(self._client, self._kinds, self.namespace)

    def list(self, resource: str, *, namespace: str | None = None) -> list[Object]:
        """All objects of a kind in the namespace."""
        return self._background.run(self._objects.list(resource, namespace))
