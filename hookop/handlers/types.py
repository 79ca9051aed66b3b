"""The types of handlers' arguments. All are dicts, and each call gets copies of its own."""

import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal

from hookop.core.annotations import is_hookop_key
from hookop.core.conditions import SET, TIME
from hookop.core.documents import Object


class Spec(dict[str, Any]):
    """The `spec` argument: a copy of the object's spec, empty if it has none."""


class Status(dict[str, Any]):
    """The `status` argument: a copy of the object's status. To change it, return a result or use `patch`."""


class Meta(dict[str, Any]):
    """The `meta` argument: a copy of the object's metadata."""

    @property
    def name(self) -> str | None:
        """None only in admission, for an object that is created with `generateName`."""
        return self.get("name")

    @property
    def namespace(self) -> str | None:
        """None for a cluster-scoped object."""
        return self.get("namespace")

    @property
    def uid(self) -> str | None:
        """What tells it from an earlier object of the same name."""
        return self.get("uid")

    @property
    def labels(self) -> dict[str, str]:
        """Empty if it has none."""
        return self.get("labels") or {}

    @property
    def annotations(self) -> dict[str, str]:
        """Without hookop's own."""
        return self.get("annotations") or {}

    @property
    def creation_timestamp(self) -> str | None:
        """As Kubernetes spells it: `2030-01-01T00:00:00Z`."""
        return self.get("creationTimestamp")

    @property
    def deletion_timestamp(self) -> str | None:
        """None unless it is being deleted."""
        return self.get("deletionTimestamp")


class Body(dict[str, Any]):
    """The `body` argument: a copy of the whole object. Changing it changes nothing in the cluster."""

    @property
    def metadata(self) -> Meta:
        """Its metadata, also as `meta`."""
        return Meta(self.get("metadata") or {})

    meta = metadata

    @property
    def spec(self) -> Spec:
        """Empty if it has none."""
        return Spec(_mapping(self.get("spec")))

    @property
    def status(self) -> Status:
        """Empty if it has none."""
        return Status(_mapping(self.get("status")))


class Children(dict[str, dict[str, Body]]):
    """The `children` argument: those that exist, by the word in `children=` and then by name."""


class Related(dict[str, dict[str, Body]]):
    """The `related` argument: those that were picked, by the word in `related=` and then by name."""


class _MetaPatch(dict[str, Any]):
    @property
    def labels(self) -> dict[str, str | None]:
        return self.setdefault("labels", {})  # type: ignore[no-any-return]

    @property
    def annotations(self) -> dict[str, str | None]:
        return self.setdefault("annotations", {})  # type: ignore[no-any-return]


class _ConditionsPatch(dict[str, Object]):
    def set(
        self,
        type: str,  # noqa: A002 - the field's name
        status: bool | Literal["True", "False", "Unknown"],
        *,
        reason: str = "",
        message: str = "",
    ) -> None:
        """Set the condition of this type, and leave the others as they are when the patch is written."""
        if str(status) not in ("True", "False", "Unknown"):
            raise ValueError(f"a condition's status is True, False or 'Unknown', not {status!r}")
        if not (type and all(isinstance(each, str) for each in (type, reason, message))):
            raise ValueError("a condition needs a type, and its type, reason and message are strings")
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self[type] = {"type": type, "status": str(status), "reason": reason, "message": message, TIME: now}


class Patch(dict[str, Any]):
    """A merge patch to the object, written after the handler returns or raises. None removes a key."""

    @property
    def metadata(self) -> _MetaPatch:
        """As in `patch.metadata.labels["tier"] = "prod"`; also as `meta`."""
        current = self.get("metadata")
        if not isinstance(current, _MetaPatch):
            current = self["metadata"] = _MetaPatch(current or {})
        return current

    meta = metadata

    @property
    def spec(self) -> dict[str, Any]:
        """As in `patch.spec["size"] = 1`. That is a change, so update handlers run for it."""
        return self.setdefault("spec", {})  # type: ignore[no-any-return]

    @property
    def status(self) -> dict[str, Any]:
        """As in `patch.status["phase"] = "Ready"`."""
        return self.setdefault("status", {})  # type: ignore[no-any-return]

    @property
    def conditions(self) -> _ConditionsPatch:
        """As in `patch.conditions.set("BackedUp", False, reason="NoSpace", message="The volume is full.")`."""
        return self.setdefault(SET, _ConditionsPatch())  # type: ignore[no-any-return]

    @cached_property
    def fns(self) -> list[Callable[[dict[str, Any]], object]]:
        """Functions that change the object in place, as it is at the write. Each may be called several times."""
        return []


class Memo(dict[Any, Any]):
    """Memory that lasts as long as the process. Keys are also attributes."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"the memo has no {key!r}") from None

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value

    def __delattr__(self, key: str) -> None:
        if self.pop(key, self) is self:
            raise AttributeError(f"the memo has no {key!r}")


def without_bookkeeping(body: Object) -> Object:
    """Handlers never see hookop's annotations, so they cannot copy them to children."""
    metadata = body.get("metadata")
    if not isinstance(metadata, dict) or not isinstance(annotations := metadata.get("annotations"), dict):
        return body
    visible = {**metadata, "annotations": {k: v for k, v in annotations.items() if not is_hookop_key(k)}}
    if not visible["annotations"]:
        del visible["annotations"]
    return {**body, "metadata": visible}


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
