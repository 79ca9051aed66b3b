"""One kind's objects, read from the API server and triggered there: it needs no running operator."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from hookop.core import storage
from hookop.core.annotations import Identity, Rerun
from hookop.core.declarations import Declared
from hookop.core.documents import Object, annotations_of
from hookop.core.patches import expect, from_merge_patch
from hookop.core.resources import Resource
from hookop.core.status import ObjectState
from hookop.core.verdict import status_of
from hookop.errors import RequestError
from hookop.kube import pages
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, KubeError
from hookop.kube.retry import backoff
from hookop.server.shared_calls import SharedCalls
from hookop.status.reports import ObjectReport

NAMESPACE = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"

_NAME = re.compile(r"(?!\.\.?$)[^/%\x00-\x1f\x7f]{1,253}")
# About a millisecond's work, after which an admission request may have its turn.
_BETWEEN_PAUSES = 10
_WATCH_SECONDS = 10
_POLL_SECONDS = 0.5
# A read waits for others to join it, the longer the more callers wait on the object. One alone is not held up.
_GATHER_SECONDS_EACH, _MAX_GATHER_SECONDS = 0.02, 0.5
_TRIGGER_TRIES = 12


@dataclass(frozen=True, slots=True)
class Inspector:
    client: Client
    identity: Identity
    resource: Resource
    declared: Sequence[Declared] | None = None
    """What the operator knows, and a kubeconfig does not: its create, update, delete and resume handlers."""
    sync_ids: Sequence[str] = ()
    shared: SharedCalls = field(default_factory=SharedCalls)
    """Through which all who wait on one object share its watch and its reads."""

    def report(self, body: Object) -> ObjectReport:
        return ObjectReport.of(self.resource, body, status_of(body, self.identity, self.declared))

    async def page(self, namespace: str | None, size: int, token: str | None) -> tuple[list[ObjectReport], str | None]:
        _check_namespace(namespace)
        found = await pages.page(self.client, self.resource, namespace, size, {"continue": token or ""})
        reports = []
        for place, body in enumerate(found.items):
            if place % _BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
            reports.append(self.report(body))
        return reports, found.next_token

    async def get(self, namespace: str | None, name: str, wait: float = 0) -> ObjectReport:
        """It returns when the object has settled, or after `wait` seconds. The last word is never a cache's."""
        if not wait:
            return await self._look(namespace, name)
        loop, key = asyncio.get_running_loop(), (self.resource, namespace, name)
        deadline = loop.time() + wait
        while True:
            # A read begins only when its group is complete, so nobody is told of a state from before they asked.
            group = await self.shared.join(("group", key), lambda: _gathered(self.shared.callers(key)))
            report = await self.shared.join(group, lambda: self._look(namespace, name))
            if report.settled or loop.time() >= deadline:
                return report
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self.shared.join(key, lambda: self._await_news(namespace, name))

    async def trigger(self, namespace: str | None, name: str, ids: Sequence[str]) -> ObjectReport:
        for tries in range(1, _TRIGGER_TRIES + 1):
            body = await self._read(namespace, name)
            self._check_trigger(self.report(body), ids)
            key = self.identity.keys(body).rerun
            rerun = Rerun.after(self._unseen(body), secrets.token_hex(6), ids)
            # Conditional on the trigger that it replaces, so that of two at once neither is lost.
            operations = [expect(("metadata", "uid"), body["metadata"]["uid"])]
            if annotations := annotations_of(body):
                operations.append(expect(("metadata", "annotations", key), annotations.get(key)))
            operations += from_merge_patch(body, {"metadata": {"annotations": {key: str(rerun)}}})
            query = {"fieldManager": f"{self.identity.manager}.trigger"}
            try:
                return self.report(await self.client.patch(self.resource.url(namespace, name), operations, query))
            except ApiError as error:
                if not error.outdated:
                    raise
            await asyncio.sleep(backoff(tries, 0.01, 0.5))
        raise RequestError(409, f"The trigger of {name!r} was turned down {_TRIGGER_TRIES} times; try again.")

    async def _look(self, namespace: str | None, name: str) -> ObjectReport:
        return self.report(await self._read(namespace, name))

    async def _read(self, namespace: str | None, name: str) -> Object:
        _check_namespace(namespace)
        if not _NAME.fullmatch(name):  # ".." would lead to another object than the one that access was checked for
            raise RequestError(422, f"{name!r} cannot be an object's name.")
        if (body := await self.client.find(self.resource.url(namespace, name))) is None:
            where = f" in namespace {namespace}" if namespace and self.resource.namespaced else ""
            raise RequestError(404, f"There is no {self.resource.kind} {name!r}{where}.")
        return body

    async def _await_news(self, namespace: str | None, name: str) -> None:
        escaped = re.sub(r"([\\,=])", r"\\\1", name)
        query = {"fieldSelector": f"metadata.name={escaped}", "timeoutSeconds": str(_WATCH_SECONDS)}
        await asyncio.sleep(0.02)  # a watch that lags, or ends at once, must not make a tight loop
        try:
            async with self.client.watch(self.resource.url(namespace), query, _WATCH_SECONDS + 5) as events:
                await self._read(namespace, name)  # of one that has just gone, the watch would say nothing
                async for event in events:
                    if event["type"] == "ERROR":
                        raise ApiError(500, event["object"])
                    if event["type"] == "DELETED" or self.report(event["object"]).settled:
                        return
        except KubeError:  # not everyone who may get may watch
            await asyncio.sleep(_POLL_SECONDS)

    def _check_trigger(self, report: ObjectReport, ids: Sequence[str]) -> None:
        if report.state is ObjectState.UNREADABLE:
            raise RequestError(409, f"No handler can run on {report.name!r}: {report.error}.")
        known = [*(each.id for each in (report.handlers if self.declared is None else self.declared)), *self.sync_ids]
        for wanted in ids:
            if wanted not in known:
                has = f"It has: {', '.join(known)}." if known else "No handler has run on it yet."
                raise RequestError(422, f"{report.kind} {report.name!r} has no handler {wanted!r}. {has}")
            if Rerun.parse(f"-:{wanted}") != Rerun("-", frozenset({wanted})):
                raise RequestError(422, f"The id {wanted!r} has a comma or outer spaces, so no trigger can name it.")

    def _unseen(self, body: Object) -> Rerun | None:
        keys, annotations = self.identity.keys(body), annotations_of(body)
        stored = storage.load_own(annotations.get(keys.progress), body["metadata"]["uid"])
        rerun = Rerun.parse(annotations.get(keys.rerun))
        return rerun if rerun and stored and rerun.token != stored.progress.rerun else None


async def _gathered(waiting: int) -> object:
    """A key for those who have joined by the end of a pause."""
    await asyncio.sleep(min(waiting * _GATHER_SECONDS_EACH, _MAX_GATHER_SECONDS))
    return object()


def _check_namespace(namespace: str | None) -> None:
    if namespace is not None and not re.fullmatch(NAMESPACE, namespace):
        raise RequestError(422, f"{namespace!r} cannot be a namespace's name.")
