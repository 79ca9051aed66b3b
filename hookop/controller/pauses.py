"""The pauses that the watch has brought, for work that goes by an older state of its object."""

from collections.abc import Callable
from functools import partial

from hookop.controller.informer import Delta
from hookop.controller.informers import Informers
from hookop.core.annotations import Identity
from hookop.core.documents import Object, version_of
from hookop.core.pause import pause_of, shown
from hookop.logs import ObjectLogger

# In every form of the annotation's key. An object without it need not be decoded.
_HINT = b'paused":'


class Pauses:
    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, str]] = {}
        """By uid, the latest version of each paused object, and its annotation."""
        self._listeners: list[Callable[[], None]] = []

    def follow(self, identity: Identity, informers: Informers) -> None:
        informers.each_handled(lambda informer: informer.on_delta(partial(self._note, identity)))

    def on_pause(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def since(self, body: Object) -> str | None:
        """The annotation, if the object is paused in this state or a later one. A loop elsewhere may be ahead."""
        seen = self._seen.get(body["metadata"]["uid"])
        return seen[1] if seen and seen[0] >= version_of(body) else None

    def _note(self, identity: Identity, delta: Delta) -> None:
        _, old, new, _ = delta
        before = self._seen.pop(old.uid, None) if old else None
        if new is None or not (before or _HINT in new.encoded):
            return
        if (text := pause_of(body := new.body, identity)) is None:
            if before:
                ObjectLogger(body).info("Unpaused")
            return
        self._seen[new.uid] = new.version, text
        if before is None:
            for listener in self._listeners:
                listener()
        if before is None or before[1] != text:
            ObjectLogger(body).info("Paused: %s", shown(text))
