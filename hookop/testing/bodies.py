"""Made-up objects, as the API server would hand them to the operator."""

import time
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from hookop.children.declarations import without_string_data
from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.errors import PermanentError
from hookop.handlers.manifests import as_dict
from hookop.handlers.patches import result_patch
from hookop.models.definition import Definition
from hookop.models.parsing import Parser, is_model, without_nulls
from hookop.models.structure import as_stored
from hookop.testing.call_options import CallOptions

_NOT_IN_SCHEMAS = ("apiVersion", "kind", "metadata")


def plain(value: object, what: str) -> Object:
    """A copy of a mapping or a model, as JSON."""
    try:
        found = _of_model(value) if is_model(type(value)) else result_patch("", value)["status"][""]
    except (PermanentError, KeyError, ValueError) as error:
        raise TypeError(f"{what} must be JSON or a model: {str(error).rpartition('JSON: ')[2]}") from None
    if not isinstance(found, dict):
        raise TypeError(f"{what} must be a mapping or a model, not {type(value).__name__}.")
    return found


def _of_model(model: object) -> Any:
    """Without nulls, unless one says something, as in place of another default."""
    parser = Parser(type(model))
    whole = parser.dump(model)
    return short if parser.reads_alike(short := without_nulls(whole), whole) else whole


def manifests(given: Iterable[object], what: str, kinds: Iterable[Resource]) -> list[Object]:
    if isinstance(given, Mapping | str):
        raise TypeError(f"{what} takes a list of whole objects, each with apiVersion, kind and metadata.name.")
    found = [plain(as_dict(each, kinds), f"Each of {what}") for each in given]
    for each in found:
        metadata = each.get("metadata")
        if not (each.get("apiVersion") and each.get("kind") and isinstance(metadata, dict) and metadata.get("name")):
            raise TypeError(f"Each of {what} needs an apiVersion, a kind and a metadata.name; one has {list(each)}.")
    return found


def described(options: CallOptions) -> Object:
    """As much of the object as the test has given."""
    given: Mapping[str, Any] = options
    body = plain(given.get("body") or {}, "body=")
    body |= {key: plain(given[key], f"{key}=") for key in ("spec", "status") if given.get(key) is not None}
    metadata = {"name": "test", **(body.get("metadata") or {})}
    metadata |= {key: given[key] for key in ("name", "namespace") if key in given}
    for section in ("labels", "annotations"):
        metadata |= {section: plain(given[section], f"{section}=")} if given.get(section) else {}
        if wrong := [key for key, value in (metadata.get(section) or {}).items() if not isinstance(value, str)]:
            raise TypeError(f"The values of {section} are strings, but that of {wrong[0]!r} is not.")
    return body | {"metadata": metadata}


def earlier(body: Object, old: object) -> Object:
    """The object before an update. `old` is its spec then, or some of its top-level parts."""
    parts = plain(old, "old=")
    if not (isinstance(old, Mapping) and parts and parts.keys() <= {*body, "spec", "status"}):
        parts = {"spec": parts}
    metadata = body["metadata"] | (parts.get("metadata") or {})
    return body | parts | {"metadata": {key: value for key, value in metadata.items() if value}}


def check_version(spec: object, what: str, resource: Resource, definition: Definition | None) -> None:
    """Another version's model might fit by its defaults, and say something else."""
    models = definition.models if definition else {}
    if type(spec) in models.values() and type(spec) is not (wanted := models[resource.version]):
        raise TypeError(f"{what} is a {type(spec).__name__}, but {resource.version} has a {wanted.__name__}.")


def stored(body: Object, resource: Resource, definition: Definition | None, namespace: str | None) -> Object:
    """With what the API server fills in, and without what it drops."""
    metadata = dict(body["metadata"])
    namespace = metadata.pop("namespace", None) or namespace
    metadata |= {"namespace": namespace} if resource.namespaced else {}
    uid = uuid.uuid5(uuid.NAMESPACE_URL, resource.url(namespace, metadata["name"]))
    filled = {"uid": str(uid), "resourceVersion": "1", "generation": 1, "creationTimestamp": now()}
    body = {"apiVersion": resource.api_version, "kind": resource.kind} | body | {"metadata": filled | metadata}
    if resource.name != "secrets":
        return pruned(body, resource, definition)
    try:
        return without_string_data(body, f"The Secret {metadata['name']}")
    except PermanentError as error:  # which would pass for the handler's own
        raise TypeError(f"{error}.") from None


def pruned(body: Object, resource: Resource, definition: Definition | None) -> Object:
    if definition is None:
        return body
    content: Object = as_stored(body, definition.schema(resource.version))
    return {key: body[key] for key in _NOT_IN_SCHEMAS} | content


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
