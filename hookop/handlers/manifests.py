"""Reading and changing the metadata of dicts, pykube's objects, and the Kubernetes clients' models alike."""

import importlib
import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from enum import Enum
from typing import Any, Final

from hookop.core.documents import Path
from hookop.core.resources import Resource


class Order(Enum):
    WHEN_READY = "when ready"


WHEN_READY: Final = Order.WHEN_READY
"""In a sync handler's list: the children after it are applied only when those before it are ready."""


def each(objects: Any) -> Iterator[Any]:
    """One manifest, or those in lists nested to any depth."""
    if isinstance(getattr(objects, "obj", None), dict):  # pykube keeps a dict inside
        yield objects.obj
    elif isinstance(objects, Mapping) or _is_model(objects):
        yield objects
    elif isinstance(objects, Iterable) and not isinstance(objects, str | bytes):
        for inner in objects:
            yield from each(inner)
    elif objects is not None:
        raise TypeError(f"a {type(objects).__name__} is no manifest: give a dict or a Kubernetes client's model")


def read(holder: Any, *path: str) -> Any:
    """The value at a path of JSON names, or None."""
    for key in path:
        holder = holder.get(key) if isinstance(holder, Mapping) else getattr(holder, _attribute(key), None)
    return holder


def write(holder: Any, key: str, value: Any) -> None:
    """None takes the key away."""
    if not isinstance(holder, MutableMapping):
        setattr(holder, _attribute(key), value)
    elif value is None:
        holder.pop(key, None)
    else:
        holder[key] = value


def ensure(holder: Any, key: str, empty: Any) -> Any:
    if read(holder, key) is None:
        write(holder, key, empty)
    return read(holder, key)


def metadata_of(manifest: Any) -> Any:
    return ensure(manifest, "metadata", like(manifest, "V1ObjectMeta", {}))


def like(holder: Any, model: str, fields: Mapping[str, Any]) -> Any:
    """A dict for a dict, and for a model another of the same client."""
    package = _client_package(holder)
    if package is None:
        return dict(fields)
    return getattr(importlib.import_module(package), model)(**{_attribute(key): fields[key] for key in fields})


def inside(manifest: Any, paths: Iterable[Path]) -> Iterator[Any]:
    """The manifest, and the templates that it has at those paths."""
    yield manifest
    for path in paths:
        yield from each(read(manifest, *path))


def as_dict(manifest: Any, kinds: Iterable[Resource]) -> Any:
    """A client's model may leave out its kind, which its class then tells among `kinds`. All else stays as it is."""
    if isinstance(getattr(manifest, "obj", None), dict):
        return manifest.obj
    if not _is_model(manifest):
        return manifest
    names = [ancestor.__name__.lower() for ancestor in type(manifest).__mro__]
    kind = next((k for k in kinds if any(name.endswith(f"{k.version}{k.kind}".lower()) for name in names)), None)
    return ({"apiVersion": kind.api_version, "kind": kind.kind} if kind else {}) | (fields_of(manifest) or {})


def fields_of(thing: Any) -> dict[str, Any] | None:
    """Those that are set, by their JSON names, if it is a model of a Kubernetes client."""
    if _client_package(thing) is None or not hasattr(thing, "attribute_map"):
        return None
    return {key: value for name, key in thing.attribute_map.items() if (value := getattr(thing, name)) is not None}


def _is_model(thing: Any) -> bool:
    return _client_package(thing) is not None and hasattr(thing, "metadata")


def _client_package(thing: Any) -> str | None:
    for ancestor in type(thing).__mro__:
        package, models, _ = ancestor.__module__.partition(".client.models.")
        if models:
            return f"{package}.client"
    return None


def _attribute(key: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", key)
