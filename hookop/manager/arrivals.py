"""Kinds that the cluster does not serve yet: saying which they are, and taking each up when it comes.

Nothing is made anew for that. The parts gain the kind, so no handler is interrupted, restarted or resumed again.
"""

import asyncio
import difflib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hookop.assembly import Context
from hookop.children.declarations import named_kinds, owned_kinds
from hookop.core.copying import replace
from hookop.core.resources import Resource, Selector
from hookop.errors import OperatorError
from hookop.handlers.catalog import Catalog, ResourceHandlers
from hookop.handlers.kinds import ADMISSION_KINDS, HandlerKind
from hookop.handlers.registry import OperatorRegistry, needed
from hookop.handlers.related import Picker
from hookop.kube import access
from hookop.kube.discovery import discover
from hookop.kube.errors import KubeError
from hookop.kube.retry import backoff
from hookop.logs import log
from hookop.manager.needs import Needs
from hookop.manager.watching import Watching
from hookop.part import Part
from hookop.tasks import within
from hookop.telemetry.monitor import AwaitsKinds

# Between two looks at the cluster's kinds: for one that is named, and for whatever a wildcard may match.
_POLL_SECONDS, _WILDCARD_SECONDS = 2.0, 5.0
_FIRST_REMINDER, _LAST_REMINDER = 60.0, 3600.0
_RETRY_SECONDS = 30.0
# A list that takes longer goes on while other kinds have their turn.
_LIST_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class _Refusal:
    why: str = ""
    count: int = 0
    until: float = 0


class Arrivals(Part, AwaitsKinds):
    needs_leader = False

    def __init__(self, registry: OperatorRegistry, context: Context, watching: Watching, parts: Sequence[Part]) -> None:
        self._registry, self._context, self._watching, self._parts = registry, context, watching, parts
        self._catalog = context.catalog
        self._refused: dict[str, _Refusal] = {}
        self._ids = self._missing()
        self.awaited = [str(selector) for selector in self._ids]

    async def run(self) -> None:
        polls, reminders, remind_at = 0, 0, 0.0
        while self._ids or self._catalog.has_wildcards:
            if time.monotonic() >= remind_at:
                self._say_what_is_missing()
                remind_at = time.monotonic() + backoff(reminders := reminders + 1, _FIRST_REMINDER, _LAST_REMINDER)
            await asyncio.sleep(backoff(polls := polls + 1, 0.1, _POLL_SECONDS if self._ids else _WILDCARD_SECONDS))
            try:
                now = await discover(self._context.client)
            except (KubeError, OperatorError) as error:
                log.debug("Cannot discover the cluster's kinds: %s", error)
                continue
            for name, versions in _new(self._catalog.served, now).items():
                await self._try(name, versions)

    def _missing(self) -> dict[Selector, list[str]]:
        """With what names each."""
        served, found = self._catalog.served, dict[Selector, list[str]]()
        named = [*named_kinds(self._registry), *((need.selector, "hookop.needs") for need in needed(self._registry))]
        for selector, whose in named:
            if not any(selector.select([each]) for each in served):  # one by one, as an ambiguous name is not missing
                found.setdefault(selector, []).append(whose)
        return found

    def _say_what_is_missing(self) -> None:
        for selector, ids in self._ids.items():
            whose, hint = ", ".join(dict.fromkeys(ids)), _hint(selector, self._catalog.served)
            text = "Waiting for the cluster to serve %s (in %s): is its CRD installed?%s Other handlers run meanwhile."
            log.warning(text, selector, whose, hint)

    async def _try(self, name: str, versions: Sequence[Resource]) -> None:
        """What would have kept the operator from starting keeps out only this kind."""
        last = self._refused.get(name, _Refusal())
        if time.monotonic() < last.until:
            return
        try:
            await self._take_up(versions)
            self._refused.pop(name, None)
        except Exception as error:  # also from a selector's function
            if str(error) != last.why:
                log.error("%s is served, but none of its handlers or validators runs yet: %s", name, error)
            delay = backoff(last.count + 1, 0.5, _RETRY_SECONDS)
            self._refused[name] = _Refusal(str(error), last.count + 1, time.monotonic() + delay)

    async def _take_up(self, versions: Sequence[Resource]) -> None:
        context, informers, served = self._context, self._context.informers, [*self._catalog.served, *versions]
        grown = Catalog.of(self._registry, served)
        new = [each for each in grown if each.resource in versions]
        owned = [*owned_kinds(grown, Picker(served)).values()]
        concerned = [each for each in owned if not {each.parent, *each.children, *each.related}.isdisjoint(versions)]
        handled = [self._watching.handled(each) for each in new if each.watched]
        read, permissions = await self._watching.read(concerned)
        read += [self._watching.handled(each).whole for each in new if each.of(HandlerKind.INDEX)]
        written = [each.resource for each in new if each.written]
        scope = replace(context.scope, resources=[each.resource for each in handled], written=written)
        permissions += scope.permissions()
        permissions += Needs(self._registry, versions, context.scope).permissions()
        await access.require(context.client, permissions, context.scope.namespaces)
        if not await within(_LIST_SECONDS, informers.stage([*handled, *read])):
            raise OperatorError("its objects, or those that its handlers read, have not been listed")

        # No await from here on, so that no handler meets a kind that is half there.
        unchecked, before = [*self._unchecked(new)], self._ids
        self._catalog.grow_to(grown)
        with informers.gaining(handled, read):
            for part in self._parts:
                part.take_up()
        self._ids = self._missing()
        self.awaited = [str(selector) for selector in self._ids]
        if new or before != self._ids:
            log.info("Taking up %s, which the cluster now serves", versions[0])
        for resource, handler in unchecked:
            text = "Writes to %s have passed without %r until now. A webhook is there in advance only for a plural name"
            log.warning(text, resource, handler)

    def _unchecked(self, new: Sequence[ResourceHandlers]) -> Iterator[tuple[Resource, str]]:
        for handlers in new:
            foreseen = [d for each in self._catalog.foreseen(handlers.resource) for d in each.declarations]
            yield from ((handlers.resource, d.id) for d in handlers.of(*ADMISSION_KINDS) if d not in foreseen)


def _new(known: Sequence[Resource], now: Sequence[Resource]) -> dict[str, list[Resource]]:
    """By name. A kind keeps the preferred version that it had when it was first seen."""
    seen, names, found = set(known), {each.name for each in known}, dict[str, list[Resource]]()
    for each in now:
        if each not in seen:
            found.setdefault(each.name, []).append(replace(each, preferred=False) if each.name in names else each)
    return found


def _hint(selector: Selector, served: Sequence[Resource]) -> str:
    """A typo looks like a missing CRD."""
    by_word = {word: each for each in served if each.preferred for word in (each.singular, each.plural)}
    close = difflib.get_close_matches(str(selector).partition(".")[0].lower(), by_word, n=1, cutoff=0.8)
    like = by_word[close[0]] if close else None
    return f" Did you mean {'.'.join(filter(None, (like.plural, like.version, like.group)))}?" if like else ""
