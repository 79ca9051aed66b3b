"""Reading manifests, as `kubectl apply -f` does."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hookop.core.documents import Object
from hookop.errors import OperatorError
from hookop.kube import go_yaml

_SUFFIXES = (".json", ".yaml", ".yml")


def read_manifests(path: Path) -> list[Object]:
    """Those in a file, or in a folder's own JSON and YAML files in the order of their names."""
    try:
        files = _files_in(path) if path.is_dir() else [path]
        manifests = [manifest for file in files for manifest in _read(file)]
    except OSError as error:
        raise OperatorError(f"Cannot read {error.filename}: {error.strerror}") from None
    if not manifests:
        raise OperatorError(f"{path} holds no manifest.")
    return manifests


def manifests_in(document: Any, where: str) -> Iterator[Object]:
    """The document itself, or the items of a list. `where` names it in an error."""
    if not _is_list(document):
        if not _is_manifest(document):
            raise OperatorError(f"{where} needs an apiVersion, a kind and a metadata.name, all of them strings.")
        if not isinstance(document["metadata"].get("namespace"), str | None):
            raise OperatorError(f"{where} has a metadata.namespace that is no string: put it in quotes.")
        yield document
        return
    # The API server's own lists leave these out of their items.
    implied = {"apiVersion": document.get("apiVersion"), "kind": document["kind"].removesuffix("List") or None}
    for number, item in enumerate(document["items"] or (), 1):
        bare = isinstance(item, dict) and not item.get("kind") and not item.get("apiVersion")
        yield from manifests_in(item | implied if bare else item, f"{where}, item {number},")


def _files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.suffix in _SUFFIXES and not file.is_dir())


def _read(file: Path) -> Iterator[Object]:
    try:
        documents = go_yaml.load_all(file.read_bytes())
    except ValueError as error:
        raise OperatorError(f"Cannot read {file}: {error}") from None
    for number, document in enumerate(documents, 1):
        yield from manifests_in(document, f"{file}: document {number}")


def _is_list(document: Any) -> bool:
    if not isinstance(document, dict) or not str(document.get("kind")).endswith("List"):
        return False
    return "items" in document and isinstance(document["items"], list | None)


def _is_manifest(document: object) -> bool:
    if not isinstance(document, dict) or not isinstance(metadata := document.get("metadata"), dict):
        return False
    names = (document.get("apiVersion"), document.get("kind"), metadata.get("name"))
    return all(isinstance(name, str) and name for name in names)
