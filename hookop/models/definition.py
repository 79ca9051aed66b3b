"""What `hookop.kind` was given, checked, and the CRD that follows from it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from hookop.core.documents import Object
from hookop.core.resources import VERSION, Resource
from hookop.core.steady import OBSERVED, UNOBSERVED
from hookop.models.parsing import Parser, is_model
from hookop.models.rules import RULES, Rule
from hookop.models.structure import OPEN, schema_at

CONVERT_PATH = "/convert"
# Until an operator fills in its address, requests that need a conversion fail. With no webhook they would lose data.
_NOBODY = {"service": {"namespace": "default", "name": "operator-not-started", "path": CONVERT_PATH, "port": 443}}

_LABEL = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_GROUP = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+"
_PLAIN_PATH = re.compile(r"(\.[-\w]+)+")
_CONDITION = {
    "type": "object",
    "required": ["type", "status"],
    "properties": {
        **{name: {"type": "string"} for name in ("type", "status", "reason", "message", "lastTransitionTime")},
        OBSERVED: {"type": "integer"},
    },
    OPEN: True,
}
_HEALTH = {
    OBSERVED: {"type": "integer", "description": "The generation that the conditions are about; -1 before the first."},
    "conditions": {"type": "array", "items": _CONDITION, "description": "Ready, Reconciling, Stalled and any others."},
}
_READY = {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'}
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Definition:
    """Raises ValueError for what no CRD can be made of."""

    group: str
    kind: str
    models: Mapping[str, type]
    plural: str
    short_names: Sequence[str]
    categories: Sequence[str]
    namespaced: bool
    storage: str
    status: type | None
    health: bool
    columns: Mapping[str, str | Mapping[str, Any]]
    scale: Sequence[str]
    rules: Sequence[Rule]

    def __post_init__(self) -> None:
        if not re.fullmatch(_GROUP, self.group):
            raise ValueError(f"the group must be a domain name with a dot, such as 'example.com', not {self.group!r}")
        if not (self.kind[:1].isupper() and self.kind.isalnum() and re.fullmatch(_LABEL, self.kind.lower())):
            raise ValueError("a kind is one capitalized word, such as 'Database'")
        for name in (self.plural, *self.short_names, *self.categories):
            if not (isinstance(name, str) and re.fullmatch(_LABEL, name)):
                raise ValueError(f"{name!r} cannot be a plural, a short name or a category: use lower-case letters")
        for version, model in self.models.items():
            if not (isinstance(version, str) and VERSION.fullmatch(version)):
                raise ValueError(f"{version!r} is no version: write 'v1', 'v1beta1' or the like")
            if not is_model(model):
                raise ValueError(f"the spec of {version} must be a pydantic model or a dataclass, not {model!r}")
        if self.storage not in self.models:
            raise ValueError(f"storage= must be one of {', '.join(self.models)}, not {self.storage!r}")
        if not (self.status is None or is_model(self.status)):
            raise ValueError(f"status= must be a pydantic model or a dataclass, not {self.status!r}")
        if not all(isinstance(each, Rule) for each in self.rules):
            raise ValueError("rules= takes a list of hookop.rule(...)")
        self._check_paths()

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}"

    @property
    def needs_conversion(self) -> bool:
        return len({*self.models.values()}) > 1

    @cached_property
    def parsers(self) -> dict[str, Parser]:
        return {version: Parser(model) for version, model in self.models.items()}

    def schema(self, version: str) -> Object:
        return self._schemas[version]

    def spec_schema(self, version: str) -> Object:
        schema: Object = self._schemas[version]["properties"]["spec"]
        return schema

    def resource(self, version: str) -> Resource:
        """As the cluster will serve it."""
        return Resource(
            self.group,
            version,
            self.plural,
            kind=self.kind,
            singular=self.kind.lower(),
            shortcuts=frozenset(self.short_names),
            categories=frozenset(self.categories),
            subresources=frozenset(self._subresources),
            namespaced=self.namespaced,
            preferred=version == [*self.models][-1],
            verbs=frozenset(("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")),
        )

    def crd(self, webhook: Object | None = None) -> Object:
        """`webhook` is the `clientConfig` for conversions."""
        names = {"kind": self.kind, "plural": self.plural, "singular": self.kind.lower()}
        lists = {"shortNames": [*self.short_names], "categories": [*self.categories]}
        versions = [
            {
                "name": version,
                "served": True,
                "storage": version == self.storage,
                "subresources": self._subresources,
                "additionalPrinterColumns": [*self._columns(schema)],
                "schema": {"openAPIV3Schema": schema},
            }
            for version, schema in self._schemas.items()
        ]
        spec = {
            "group": self.group,
            "names": names | {key: value for key, value in lists.items() if value},
            "scope": "Namespaced" if self.namespaced else "Cluster",
            **({"conversion": conversion_by(webhook or _NOBODY)} if self.needs_conversion else {}),
            "versions": versions,
        }
        header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        copy: Object = orjson.loads(orjson.dumps(header | {"metadata": {"name": self.name}, "spec": spec}))
        return copy

    @cached_property
    def _schemas(self) -> dict[str, Object]:
        from hookop.models.schema import schema_of

        status: Object = schema_of(self.status, "status") if self.status else {"type": "object"}
        if status.get("type") != "object" or "additionalProperties" in status:
            raise ValueError("status= must be a model with fields")
        status.pop("required", None)  # it is written piece by piece
        status[OPEN] = True  # for each handler's result, under its id
        if self.health:
            status |= {"properties": status.get("properties", {}) | _HEALTH, "default": {OBSERVED: UNOBSERVED}}
        found = {}
        for version, model in self.models.items():
            try:
                spec = schema_of(model, "spec", is_dumped=self.needs_conversion)
            except ValueError as error:
                raise ValueError(f"in {version}, {error}" if len(self.models) > 1 else error) from None
            if spec.get("type") != "object":
                raise ValueError(f"the spec of {version} must be a mapping")
            may_be_empty = spec.keys().isdisjoint(("required", "anyOf", "minProperties", RULES))
            found[version] = {
                "type": "object",
                **({"description": spec["description"]} if "description" in spec else {}),
                **({} if may_be_empty else {"required": ["spec"]}),
                **({RULES: [each.manifest for each in self.rules]} if self.rules else {}),
                "properties": {"spec": spec | {"default": {}} if may_be_empty else spec, "status": status},
            }
        return found

    @property
    def _subresources(self) -> Object:
        keys = ("specReplicasPath", "statusReplicasPath", "labelSelectorPath")
        scale = dict(zip(keys, map(_json_path, self.scale), strict=False))
        return {"status": {}} | ({"scale": scale} if scale else {})

    def _columns(self, schema: Object) -> Iterator[Object]:
        for name, column in self._given_columns.items():
            if (field := _field(schema, column["jsonPath"])) is not None:
                scalar = field.get("type") if field.get("type") in ("integer", "number", "boolean") else "string"
                yield {"name": name, "type": "date" if field.get("format") == "date-time" else scalar, **column}
        taken = {name.lower() for name in self.columns}
        yield from (each for each in (_READY, _AGE)[not self.health :] if each["name"].lower() not in taken)

    @property
    def _given_columns(self) -> dict[str, Object]:
        columns = {name: {"jsonPath": c} if isinstance(c, str) else dict(c) for name, c in self.columns.items()}
        return {name: each | {"jsonPath": _json_path(each.get("jsonPath"))} for name, each in columns.items()}

    def _check_paths(self) -> None:
        schemas = self._schemas.values()
        for name, column in self._given_columns.items():
            if all(_field(schema, column["jsonPath"]) is None for schema in schemas):
                raise ValueError(f"the column {name!r} shows {column['jsonPath'][1:]}, which is no field")
        paths = [_json_path(each) for each in self.scale]
        if paths and not (len(paths) in (2, 3) and paths[0].startswith(".spec.") and paths[1].startswith(".status.")):
            raise ValueError("scale= takes ('spec.replicas', 'status.replicas'), and may add the path of a selector")
        for version, schema in self._schemas.items() if paths else ():
            if (_field(schema, paths[0]) or {}).get("type") != "integer":
                raise ValueError(f"scale= needs {paths[0][1:]} to be an integer in {version}")


def conversion_by(client_config: Object) -> Object:
    """A CRD's `spec.conversion`."""
    return {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client_config}}


def plural_of(kind: str) -> str:
    word = kind.lower()
    if re.search(r"[^aeiou]y$", word):
        return f"{word[:-1]}ies"
    return f"{word}es" if word.endswith(("s", "x", "z", "ch", "sh")) else f"{word}s"


def _json_path(path: object) -> str:
    if not (isinstance(path, str) and re.match(r"\.?(spec|status|metadata)\b", path)):
        raise ValueError(f"{path!r} is no path into an object: write 'spec.size' or the like")
    return f".{path.removeprefix('.')}"


def _field(schema: Object, path: str) -> Object | None:
    """An empty one where the schema cannot tell."""
    plain = _PLAIN_PATH.match(path)
    if not plain or path.startswith(".metadata"):
        return {}
    found = schema_at(schema, plain[0].split(".")[1:])
    return found if found is None or plain[0] == path else {}
