"""Where a CRD in the cluster differs from the one that the models give."""

from collections.abc import Iterator
from typing import Any

from hookop.core.documents import Object
from hookop.models.structure import OPEN

# They change nothing about what is accepted or stored.
_COSMETIC = ("description", "example", "title")


def differences(wanted: Object, served: Object) -> Iterator[str]:
    """Each in a few words, with the field that it is about."""
    ours, theirs = wanted["spec"], served["spec"]
    if ours["scope"] != theirs["scope"]:
        yield f"its scope is {theirs['scope']}"
    if "conversion" in ours and theirs.get("conversion", {}).get("strategy") != "Webhook":
        yield "it has no conversion webhook"
    by_name = {each["name"]: each for each in theirs["versions"] if each["served"]}
    for version in ours["versions"]:
        if (name := version["name"]) not in by_name:
            yield f"{name} is not served"
            continue
        other = by_name.pop(name)
        if version["storage"] and not other["storage"]:
            yield f"{name} is not the stored version"
        if version["subresources"] != other.get("subresources"):
            yield f"{name} has other subresources"
        own, found = (each["schema"]["openAPIV3Schema"] for each in (version, other))
        yield from (f"in {name}, {each}" for each in _in_schemas(own, found, ""))
    yield from (f"{name} is served, and has no model" for name in by_name)


def _in_schemas(ours: Object, theirs: Object, at: str) -> Iterator[str]:
    for key in sorted((ours.keys() | theirs.keys()) - {*_COSMETIC, "properties"}):
        mine, other = ours.get(key), theirs.get(key)
        if key in ("items", "additionalProperties") and isinstance(mine, dict) and isinstance(other, dict):
            yield from _in_schemas(mine, other, f"{at}[]")
        elif _plain(key, mine) != _plain(key, other):
            yield f"{at or 'the object'} has another {key}"
    own, served = ours.get("properties", {}), theirs.get("properties", {})
    for name in own | served:
        path = f"{at}.{name}".removeprefix(".")
        if name in own and name in served:
            yield from _in_schemas(own[name], served[name], path)
        elif name in own:
            yield f"{path} is {'not checked' if theirs.get(OPEN) else 'missing, so it is dropped'}"
        elif path not in ("apiVersion", "kind", "metadata"):
            yield f"{path} is in no model"


def _plain(key: str, value: Any) -> Any:
    return sorted(value) if key == "required" and value else value
