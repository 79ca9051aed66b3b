"""What `hookop.kind` returns."""

from collections.abc import Mapping
from typing import Any

from hookop.errors import AdmissionError, DeclarationError
from hookop.models.definition import Definition
from hookop.models.parsing import MisfitError


class Kind(str):
    """A kind that is defined by models, at one of its versions.

    It is the string `plural.version.group`, so it stands wherever a resource is named: in a decorator, in `children=`
    and `related=`, and for `client`, `cache` and a test's `cluster`.
    """

    _definition: Definition
    _version: str

    @property
    def api_version(self) -> str:
        """As in a manifest: `group/version`."""
        return f"{self._definition.group}/{self._version}"

    @property
    def kind(self) -> str:
        """As in a manifest, such as "Database"."""
        return self._definition.kind

    @property
    def model(self) -> type:
        """That of this version's spec."""
        return self._definition.models[self._version]

    def at(self, version: str) -> "Kind":
        """The same kind at another of its versions."""
        return kind_at(self._definition, version)

    def crd(self) -> dict[str, Any]:
        """Its CustomResourceDefinition, with every version."""
        return self._definition.crd()

    def check(self, old: Mapping[str, Any] | None, new: Mapping[str, Any] | None) -> None:
        """A handler for `on.validate`: it refuses a new or changed spec that does not fit the model."""
        if new is not None and (old is None or old.get("spec") != new.get("spec")):
            try:
                self._definition.parsers[self._version].parse(new.get("spec") or {}, "spec")
            except MisfitError as error:
                raise AdmissionError(str(error), code=422) from None


def kind_at(definition: Definition, version: str) -> Kind:
    if version not in definition.models:
        raise DeclarationError(f"{definition.kind} has no version {version!r}. It has: {', '.join(definition.models)}.")
    kind = Kind(f"{definition.plural}.{version}.{definition.group}")
    kind._definition, kind._version = definition, version
    return kind


def definition_of(kind: Kind) -> Definition:
    return kind._definition


def version_of(kind: Kind) -> str:
    return kind._version
