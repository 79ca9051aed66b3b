"""One kind's objects, read from the API server and triggered there: it needs no running operator."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from hookop.controller.store import Key
from hookop.core import storage
from hookop.core.annotations import Identity, Rerun
from hookop.core.converted import why_unconverted
from hookop.core.copying import replace
from hookop.core.documents import Object, annotations_of
from hookop.core.knowledge import Knowledge
from hookop.core.patches import expect, from_merge_patch
from hookop.core.resources import Resource
from hookop.core.status import ObjectState
from hookop.core.verdict import status_of
from hookop.errors import RequestError
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.verdict import operators_verdict
from hookop.kube import pages
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, KubeError
from hookop.kube.retry import backoff
from hookop.server.shared_calls import SharedCalls
from hookop.status.activity import Activity, Live
from hookop.status.fetcher import NAME, NAMESPACE, Fetcher, Permit
from hookop.status.reports import ObjectReport, TriggerReport
from hookop.status.triggers import outcome
from hookop.status.versions import operators_version

# About a millisecond's work, after which an admission request may have its turn.
_BETWEEN_PAUSES = 10
_WATCH_SECONDS = 10
_POLL_SECONDS = 0.5
# A read waits for others to join it, the longer the more callers wait on the object. One alone is not held up.
_GATHER_SECONDS_EACH, _MAX_GATHER_SECONDS = 0.02, 0.5
_TRIGGER_TRIES = 12
_MOVED = "Handlers ran while it was being checked"


@dataclass(frozen=True)
class Inspector:
    client: Client
    identity: Identity
    resource: Resource
    handlers: ResourceHandlers | None = None
    """What the operator knows, and a kubeconfig does not."""
    served: Sequence[Resource] = ()
    """Among which a reader that is not the operator finds the version that the operator uses."""
    shared: SharedCalls = field(default_factory=SharedCalls)
    """Through which all who wait on one object share its watch and its reads."""
    permit: Permit | None = None
    reader: Hashable = None
    """Whom `permit` speaks for. What is fetched for one is not shared with another."""
    live: Live | None = None
    with_lines: bool = False
    """Say where in its code each running handler is."""

    def fetcher(self, *, listing: bool = True) -> Fetcher:
        """One for all pages of a list lets them share their reads."""
        return Fetcher(self.client, self.identity, self.permit, listing=listing)

    async def page(
        self, namespace: str | None, size: int, token: str | None, fetcher: Fetcher | None = None
    ) -> tuple[list[ObjectReport], str | None]:
        _check_namespace(namespace)
        fetcher, query = fetcher or self.fetcher(), {"continue": token or ""}
        found = await pages.page(self.client, self.resource, namespace, size, query)
        others: dict[Resource, dict[str, Object]] = {}
        reports = []
        for place, body in enumerate(found.items):
            if place % _BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
            same: Object | None = body
            if (version := self._version_for(body)) != self.resource:
                if version not in others:  # a token names a place, whatever the version
                    again = await pages.page(self.client, version, namespace, size, query)
                    others[version] = {each["metadata"]["uid"]: each for each in again.items}
                same = others[version].get(body["metadata"]["uid"]) or await self.client.find(_url(version, body))
            if same:
                reports.append(await self.report(same, fetcher))
        return reports, found.next_token

    async def get(self, namespace: str | None, name: str, wait: float = 0) -> ObjectReport:
        """It returns when the object has settled, or after `wait` seconds. The last word is never a cache's."""
        if not wait:
            return await self.report(await self.read(namespace, name))
        loop, key = asyncio.get_running_loop(), (self.resource, namespace, name)
        deadline = loop.time() + wait
        while True:
            # A read begins only when its group is complete, so nobody is told of a state from before they asked.
            group = await self.shared.join(("group", key), lambda: _gathered(self.shared.callers(key)))
            body = await self.shared.join(group, partial(self.read, namespace, name))
            report = await self.shared.join((group, self.reader), partial(self.report, body))
            if report.settled or loop.time() >= deadline:
                return report
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self.shared.join(key, partial(self._await_news, body))

    async def read(self, namespace: str | None, name: str) -> Object:
        """The object, at the version that the operator uses."""
        return await self.as_handled(await self._read(self.resource, namespace, name))

    async def as_handled(self, body: Object) -> Object:
        """The same, for one that has been read at this version."""
        version, metadata = self._version_for(body), body["metadata"]
        return (
            body if version == self.resource else await self._read(version, metadata.get("namespace"), metadata["name"])
        )

    async def report(self, body: Object, fetcher: Fetcher | None = None) -> ObjectReport:
        """The verdict on what `read` gave, with its children and related objects as they are now."""
        report = self._judge(body, known := await (fetcher or self.fetcher(listing=False)).knowledge(body))
        if fetcher or not (known.is_fetched and report.state is ObjectState.CONVERGED):
            return report
        # While those were fetched, one may have changed, been acted on and changed back. That leaves a mark.
        again = await self.client.find(_url(self._version_for(body), body))
        keys = self.identity.keys(body).state
        if again is None or all(annotations_of(again).get(key) == annotations_of(body).get(key) for key in keys):
            return report
        if not (later := self._judge(again, known)).converged:
            return later
        return later.model_copy(update={"state": ObjectState.BEHIND, "converged": False, "error": _MOVED})

    async def trigger(self, namespace: str | None, name: str, ids: Sequence[str]) -> TriggerReport:
        for tries in range(1, _TRIGGER_TRIES + 1):
            body = await self.read(namespace, name)
            self._check_trigger(before := self._verdict(body, Knowledge()), ids)
            key = self.identity.keys(body).rerun
            rerun = Rerun.after(self._unseen(body), secrets.token_hex(6), ids)
            # Conditional on the trigger that it replaces, so that of two at once neither is lost.
            operations = [expect(("metadata", "uid"), body["metadata"]["uid"])]
            if annotations := annotations_of(body):
                operations.append(expect(("metadata", "annotations", key), annotations.get(key)))
            operations += from_merge_patch(body, {"metadata": {"annotations": {key: str(rerun)}}})
            query = {"fieldManager": f"{self.identity.manager}.trigger"}
            try:
                # At the operator's version, as a write at another may drop what that one cannot show.
                triggered = await self.client.patch(_url(self._version_for(body), body), operations, query)
            except ApiError as error:
                if not error.outdated:
                    raise
            else:
                return outcome(triggered, before, await self.report(triggered), ids, self.handlers)
            await asyncio.sleep(backoff(tries, 0.01, 0.5))
        raise RequestError(409, f"The trigger of {name!r} was turned down {_TRIGGER_TRIES} times; try again.")

    def activity(self, report: ObjectReport, older_than: float = 0) -> Activity | None:
        """None for a reader that has only the object to go by."""
        key = Key(self.resource, report.namespace, report.name)
        return self.live.of(key, report.uid, with_lines=self.with_lines, older_than=older_than) if self.live else None

    def _judge(self, body: Object, known: Knowledge) -> ObjectReport:
        report = self._verdict(body, known)
        activity = self.activity(report) or Activity.noted_on(body, self.identity, report, with_lines=self.with_lines)
        return activity.shown_in(report)

    def _verdict(self, body: Object, known: Knowledge) -> ObjectReport:
        if self.handlers:
            return ObjectReport.of(self.resource, body, operators_verdict(body, self.identity, self.handlers, known))
        found = status_of(body, self.identity, known=known)
        if found.state is not ObjectState.UNHANDLED:
            several = len(self._versions) > 1
            wanted = operators_version(body, self.identity) if several else found.api_version or body["apiVersion"]
            if wanted != body["apiVersion"]:
                why = f"{wanted} is not served" if wanted else "the object does not say which that is"
                note = f"The object was not checked at the version that the operator uses: {why}."
                found = replace(found, unchecked=(*found.unchecked, note))
        return ObjectReport.of(self.resource, body, found)

    def _version_for(self, body: Object) -> Resource:
        if len(self._versions) < 2 or (self.resource.preferred and why_unconverted(body)):
            return self.resource
        return self._versions.get(operators_version(body, self.identity), self.resource)

    @cached_property
    def _versions(self) -> dict[str | None, Resource]:
        return {each.api_version: each for each in self.served if each.name == self.resource.name}

    async def _read(self, version: Resource, namespace: str | None, name: str) -> Object:
        _check_namespace(namespace)
        if not NAME.fullmatch(name):  # ".." would lead to another object than the one that access was checked for
            raise RequestError(422, f"{name!r} cannot be an object's name.")
        if (body := await self.client.find(version.url(namespace, name))) is None:
            where = f" in namespace {namespace}" if namespace and self.resource.namespaced else ""
            raise RequestError(404, f"There is no {self.resource.kind} {name!r}{where}.")
        return body

    async def _await_news(self, body: Object) -> None:
        namespace, name, version = body["metadata"].get("namespace"), body["metadata"]["name"], self._version_for(body)
        if self._worth_a_look(body, version):  # only other objects hold it up, of which its watch would say nothing
            return await asyncio.sleep(_POLL_SECONDS)
        query = pages.named(name) | {"timeoutSeconds": str(_WATCH_SECONDS)}
        await asyncio.sleep(0.02)  # a watch that lags, or ends at once, must not make a tight loop
        try:
            async with self.client.watch(version.url(namespace), query, _WATCH_SECONDS + 5) as events:
                await self._read(version, namespace, name)  # of one that has just gone, the watch would say nothing
                async for event in events:
                    if event["type"] == "ERROR":
                        raise ApiError(500, event["object"])
                    if event["type"] == "DELETED" or self._worth_a_look(event["object"], version):
                        return None
        except KubeError:  # not everyone who may get may watch
            await asyncio.sleep(_POLL_SECONDS)
        return None

    def _worth_a_look(self, body: Object, version: Resource) -> bool:
        return self._version_for(body) != version or self._verdict(body, Knowledge()).settled

    def _check_trigger(self, report: ObjectReport, ids: Sequence[str]) -> None:
        if report.state is ObjectState.UNREADABLE:
            raise RequestError(409, f"No handler can run on {report.name!r}: {report.error}.")
        known = [each.id for each in report.handlers]
        if self.handlers:
            known = [each.id for each in self.handlers.changing] + [d.id for d in self.handlers.of(HandlerKind.SYNC)]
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


def _url(version: Resource, body: Object) -> str:
    return version.url(body["metadata"].get("namespace"), body["metadata"]["name"])


def _check_namespace(namespace: str | None) -> None:
    if namespace is not None and not re.fullmatch(NAMESPACE, namespace):
        raise RequestError(422, f"{namespace!r} cannot be a namespace's name.")
