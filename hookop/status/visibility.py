"""Which kinds the operator reports on, and which of their objects a caller may see."""

import base64
import re
from collections.abc import AsyncGenerator
from functools import partial
from typing import NamedTuple, Self

import orjson

from hookop.core.documents import Object, encode
from hookop.core.picks import Pick
from hookop.core.resources import AmbiguousResourceError, Resource, Selector
from hookop.errors import RequestError
from hookop.handlers.verdict import ReadsOthers
from hookop.kube.access import Permission
from hookop.kube.pages import METADATA_ONLY, pages
from hookop.reconciler.reconciler import Reconciler
from hookop.server.auth import Caller
from hookop.server.state import ServerState
from hookop.status.activity import Live
from hookop.status.fetcher import FORBIDDEN, NAMESPACE
from hookop.status.inspector import Inspector


class Cursor(NamedTuple):
    """Where a list goes on. Any replica can follow it, and it grants nothing: access is checked on every page."""

    resource: str = ""
    namespace: str = ""
    token: str = ""

    @classmethod
    def parse(cls, text: str | None) -> Self:
        try:
            parts = orjson.loads(base64.urlsafe_b64decode(text)) if text else ["", "", ""]
        except ValueError:
            parts = None
        if not (isinstance(parts, list) and [type(part) for part in parts] == [str, str, str]):
            raise RequestError(422, "continue: this is not the token of an earlier page.")
        return cls(*parts)

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(orjson.dumps(list(self))).decode()


def covers(state: ServerState, namespace: str | None) -> bool:
    return state.context.scope.covers({"metadata": {"namespace": namespace}})


def inspectors(
    state: ServerState, caller: Caller, word: str | None = None, *, with_lines: bool = False
) -> list[Inspector]:
    """By name: of every kind whose handlers leave state on its objects, or of the one that `word` names.

    That may also be one that has only timers or daemons, whose calls are all that there is to show.
    """
    reconciler = state.replica.find(Reconciler) if state.replica.leading else None
    live = Live(state.context, reconciler) if reconciler else None
    shown = (each for each in state.context.catalog if each.stamped or (word and each.written))
    found = {
        each.resource: Inspector(
            state.client,
            state.identity,
            each.resource,
            each,
            shared=state.shared_calls,
            permit=partial(_refusal, state, caller, each.resource),
            reader=encode(caller.user),
            live=live,
            with_lines=with_lines,
        )
        for each in sorted(shown, key=lambda each: each.resource.name)
    }
    if word is None:
        return list(found.values())
    try:
        resource = Selector.parse(word).among(found) if word.partition(".")[0] else None
    except AmbiguousResourceError as error:
        raise RequestError(422, f"{error}.") from None
    if resource is None:
        known = ", ".join(map(str, found)) or "none"
        raise RequestError(404, f"This operator keeps no state on {word!r}. It does on: {known}.")
    return [found[resource]]


async def sources(
    state: ServerState, caller: Caller, kinds: list[Inspector], namespace: str | None, start: Cursor
) -> AsyncGenerator[tuple[Inspector, str | None]]:
    """From `start` on, the lists that the caller may read whole.

    Filtering a wider list would not do: the API server's continue token spells out an object's name.
    """
    for inspector in kinds:
        resource = inspector.resource
        if resource.name < start.resource or (namespace and not resource.namespaced):
            continue
        first = start.namespace if resource.name == start.resource else ""
        watched = [namespace] if namespace else state.context.scope.watched_namespaces(resource)
        if watched == [None] and not first and await caller.may(_listing(resource, None)):
            yield inspector, None
        elif resource.namespaced:
            everywhere = watched == [None]
            names = (
                [*await _inhabited(state, caller, resource), *_home(caller)] if everywhere else filter(None, watched)
            )
            for name in sorted({*names}):
                if name >= first and covers(state, name) and await may_list(caller, resource, name):
                    yield inspector, name


async def _refusal(state: ServerState, caller: Caller, resource: Resource, parent: Object, pick: Pick) -> str | None:
    """The operator fetches with its own rights, and whoever may edit a parent can write its picks.

    So it keeps to what it watches, and leaves a parent's namespace only for a caller who may too.
    """
    part = state.replica.find(ReadsOthers)
    kinds = part.kinds_read.get(resource, ()) if part else ()
    kind = next((each for each in kinds if (each.api_version, each.plural) == (pick.api_version, pick.resource)), None)
    watched = tuple(state.context.scope.namespaces) if kind and kind.namespaced and not pick.namespace else ()
    if kind is None or not covers(state, pick.namespace) or pick.within != watched:
        return "this operator does not read them"
    if pick.owner or parent["metadata"].get("namespace") in (None, pick.namespace):
        return None
    return None if await caller.may(_listing(kind, pick.namespace if kind.namespaced else None)) else FORBIDDEN


def _home(caller: Caller) -> list[str]:
    """A ServiceAccount's own namespace is where it may most likely list, even while that holds no objects."""
    found = re.fullmatch(f"system:serviceaccount:({NAMESPACE}):.+", caller.user.get("username") or "")
    return [found[1]] if found else []


async def may_list(caller: Caller, resource: Resource, namespace: str | None) -> bool:
    return await caller.may(_listing(resource, None)) or await caller.may(_listing(resource, namespace))


def _listing(resource: Resource, namespace: str | None) -> Permission:
    return Permission("list", resource.group, resource.plural, namespace)


async def _inhabited(state: ServerState, caller: Caller, resource: Resource) -> set[str]:
    """The namespaces that hold such objects. The operator need not be allowed to list namespaces themselves."""

    async def scan() -> set[str]:
        listed = pages(state.client, resource, None, 250, accept=METADATA_ONLY)
        return {item["metadata"]["namespace"] async for page in listed for item in page.items}

    return await caller.reviews.ask(resource, scan)
