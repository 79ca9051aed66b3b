"""The files of --apply. An object is applied once for each edit of its manifest, so edits with kubectl last."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from hookop.core.documents import Object
from hookop.dev.fingerprints import Stamp, differing, stamp
from hookop.errors import OperatorError
from hookop.kube.apply import apply_manifests
from hookop.kube.client import Client
from hookop.kube.discovery import discover
from hookop.kube.errors import KubeError
from hookop.kube.manifests import read_manifests
from hookop.kube.retry import retry_transient
from hookop.logs import log

_Key = tuple[str, str, str, str]


class Manifests:
    """Raises OperatorError for a file that cannot be read at first. Later mistakes are logged."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._stamps = {path: _stamps_of(path) for path in paths}
        self._read = {path: read_manifests(path) for path in paths}
        self._applied: dict[_Key, Object] = {}
        self._built_in: set[str] = set()
        self._turn = asyncio.Lock()

    def folders(self) -> set[Path]:
        return {file.resolve().parent for files in self._stamps.values() for file in files}

    def changes(self) -> dict[Path, Stamp]:
        return {
            file: now
            for path, known in self._stamps.items()
            for file, now in differing(known, _stamps_of(path)).items()
        }

    def read_again(self) -> list[Object]:
        """The manifests that are new or edited."""
        before = self._wanted()
        for path, known in self._stamps.items():
            if (now := _stamps_of(path)) != known:
                self._stamps[path] = now
                try:
                    self._read[path] = read_manifests(path)
                except OperatorError as error:
                    log.error("%s", error)
        wanted = self._wanted()
        # One that is taken out and put back is applied again, which is the way to bring back a deleted object.
        self._applied = {key: each for key, each in self._applied.items() if key in wanted}
        return [each for key, each in wanted.items() if each != before.get(key)]

    async def apply(self, client: Client, *, custom: bool) -> None:
        """Apply what is not applied yet, with or without `custom` objects. One that is refused stays due."""
        async with self._turn:
            if not self._built_in:  # the cluster is fresh
                served = await retry_transient("discover the cluster's kinds", lambda: discover(client))
                self._built_in = {each.group for each in served}
            due = [each for key, each in self._wanted().items() if each != self._applied.get(key)]
            due = [each for each in due if custom or _group(each) in self._built_in]
            if len(due) > 1 and not await self._try(client, due):
                return
            for each in sorted(due, key=lambda each: each["kind"] not in ("CustomResourceDefinition", "Namespace")):
                if problem := await self._try(client, [each]):  # alone, so that it holds up no other
                    log.error("%s", problem)

    async def _try(self, client: Client, manifests: list[Object]) -> Exception | None:
        try:
            await apply_manifests(client, manifests, "default")
        except (OperatorError, KubeError) as error:
            return error
        for each in manifests:
            self._applied[_key(each)] = each
            log.info("Applied %s %s", each["kind"], each["metadata"]["name"])
        return None

    def _wanted(self) -> dict[_Key, Object]:
        return {_key(each): each for manifests in self._read.values() for each in manifests}


def _stamps_of(path: Path) -> dict[Path, Stamp]:
    files = [file for kind in ("json", "yaml", "yml") for file in path.glob(f"*.{kind}")] if path.is_dir() else [path]
    return {file: found for file in files if (found := stamp(file))}


def _group(manifest: Object) -> str:
    return str(manifest["apiVersion"]).rpartition("/")[0]


def _key(manifest: Object) -> _Key:
    metadata = manifest["metadata"]
    return _group(manifest), manifest["kind"], metadata.get("namespace") or "default", metadata["name"]
