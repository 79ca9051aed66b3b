"""A watch that hookop has narrowed by itself, which handlers must not be able to tell from a whole one.

To a watch with a selector, an object that starts or stops matching looks created or deleted. Asking for the object
as it was just then tells which it is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hookop.controller.reflector import Reflector
from hookop.controller.store import Entry, Key, Store
from hookop.core.documents import Object, version_of
from hookop.kube.errors import ApiError
from hookop.kube.pages import as_of, named


@dataclass(eq=False)
class NarrowedReflector(Reflector):
    """Its handler gets the event type LEFT for an object that still exists."""

    store: Store = field(kw_only=True)
    """Its handler's."""
    _is_narrow: bool = True
    _listed_narrow: bool = True

    async def listed_with(self, query: Mapping[str, str]) -> None:
        self._is_narrow = False
        await super().listed_with(query)

    async def _tell_of_list(self, entries: Mapping[Key, Entry], *, rewound: bool) -> None:
        for key, known in self.store.entries(self.namespace) if self._listed_narrow else ():
            if key not in entries and (body := await self._find(key, known.uid, None)):
                self.handler.changed("LEFT", body)
        self._listed_narrow = self._is_narrow
        await super()._tell_of_list(entries, rewound=rewound)

    async def _tell_of_event(self, event_type: str, body: Object) -> None:
        key, uid, version = Key.of(self.resource, body), body["metadata"]["uid"], version_of(body)
        if event_type == "DELETED" and self._is_narrow:
            event_type = "LEFT" if await self._find(key, uid, version) else event_type
        elif event_type == "ADDED" and self._is_narrow:
            event_type = "MODIFIED" if await self._find(key, uid, version - 1) else event_type
        await super()._tell_of_event(event_type, body)

    async def _find(self, key: Key, uid: str, version: int | None) -> Object | None:
        query = as_of(version) if version else {}
        try:
            listing = await self.client.get(self.resource.url(key.namespace), named(key.name) | query)
        except ApiError as error:
            if error.transient:
                raise
            # That moment has been compacted away. An object that exists now has at least not been deleted.
            return await self._find(key, uid, None) if version and self.store.get(key) else None
        return next((each for each in listing.get("items") or () if each["metadata"]["uid"] == uid), None)
