"""Taking an operator's finalizer, annotations and webhooks out of a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from hookop.core.annotations import Identity
from hookop.core.documents import Object, annotations_of
from hookop.core.resources import EVERYTHING, LEASES, MUTATING, VALIDATING, AmbiguousResourceError, Resource, Selector
from hookop.errors import OperatorError
from hookop.kube.client import MERGE_PATCH, Client
from hookop.kube.discovery import discover
from hookop.kube.errors import ApiError
from hookop.kube.pages import pages

# Of a write that depends on the resourceVersion, to an object that others keep changing.
_TRIES = 20


@dataclass
class Release:
    """What the API server refuses is noted in `problems`, and the rest goes on."""

    client: Client
    identity: Identity
    report: Callable[[str], None]
    keep_finalizers: bool = False
    dry_run: bool = False
    freed: int = 0
    problems: list[str] = field(default_factory=list)

    async def kinds(self, words: Sequence[str]) -> list[Resource]:
        served = [each for each in await discover(self.client) if "patch" in each.verbs]
        kinds = [] if words else Selector.parse(EVERYTHING).select(served)
        for word in words:
            try:
                found = Selector.parse(word).select(served)
            except (AmbiguousResourceError, TypeError) as error:
                raise OperatorError(f"{error}.") from None
            if not found:
                raise OperatorError(f"The cluster serves no {word}.")
            kinds += found
        # By name, so Deployments come before the ReplicaSets that their annotations are copied to.
        return sorted(set(kinds), key=str)

    async def refuse_while_it_runs(self) -> None:
        try:
            leases = await self.client.get(LEASES.url())
        except ApiError as error:
            raise OperatorError(f"Cannot tell whether the operator runs; --force skips this check: {error}") from None
        for lease in leases["items"]:
            if lease["metadata"]["name"].partition(".")[0] != self.identity.manager:  # under --kopf, more may follow
                continue
            spec = lease.get("spec") or {}
            if spec.get("holderIdentity") and spec.get("renewTime"):
                duration = timedelta(seconds=spec.get("leaseDurationSeconds") or 0)
                if datetime.fromisoformat(spec["renewTime"]) + duration > datetime.now(UTC):
                    raise OperatorError(
                        f"The operator still runs, and would take each object for a new one: {spec['holderIdentity']} "
                        f"holds the Lease {lease['metadata']['namespace']}/{lease['metadata']['name']}. "
                        "Stop it first, or give --force."
                    )

    async def remove_webhooks(self) -> None:
        name = self.identity.manager
        for kind in (MUTATING, VALIDATING):
            try:
                if (found := await self.client.find(url := kind.url(name=name))) is None:
                    continue
                # The chart's operator may not create one, so it must still be there if the operator starts again.
                if "helm.sh/chart" in (found["metadata"].get("labels") or {}):
                    await self.client.patch(url, {"webhooks": None}, self._query, kind=MERGE_PATCH)
                    self.report(f"{kind.plural} {name}: emptied")
                else:
                    await self.client.delete(url, {"dryRun": ["All"]} if self.dry_run else None)
                    self.report(f"{kind.plural} {name}: deleted")
            except ApiError as error:
                self.problems.append(f"Cannot remove {kind.plural} {name}: {error}")

    async def free_all(self, kind: Resource, namespace: str | None) -> None:
        try:
            async for page in pages(self.client, kind, namespace):
                for body in page.items:
                    await self._free(kind, body)
        except ApiError as error:
            self.problems.append(f"Cannot list {kind}: {error}")

    async def _free(self, kind: Resource, body: Object) -> None:
        namespace, name = body["metadata"].get("namespace"), body["metadata"]["name"]
        url, title = kind.url(namespace, name), f"{kind} {'/'.join(filter(None, (namespace, name)))}"
        for tries_left in reversed(range(_TRIES)):
            if not (metadata := self._patch_for(body)):
                return
            try:
                await self.client.patch(url, {"metadata": metadata}, self._query, kind=MERGE_PATCH)
                break
            except ApiError as error:
                if error.code == 404 or (fresh := await self.client.find(url)) is None:
                    return
                if error.code != 409 or not tries_left:
                    self.problems.append(f"Cannot free {title}: {error}")
                    return
                body = fresh
        self.freed += 1
        skipped = "finalizers" in metadata and body["metadata"].get("deletionTimestamp")
        self.report(f"{title}: freed" + ("; it was being deleted, and gets no delete handler" if skipped else ""))

    def _patch_for(self, body: Object) -> Object:
        keys, metadata = self.identity.keys(body), body["metadata"]
        own = {*keys.annotations, *self.identity.keys({}).annotations}  # a ReplicaSet has its Deployment's too
        own.add(f"{self.identity.prefix}/kopf-managed")  # written under --kopf
        patch: Object = {}
        if present := own & annotations_of(body).keys():
            patch["annotations"] = dict.fromkeys(present)
        finalizers = metadata.get("finalizers") or []
        ours = {keys.finalizer, Identity(self.identity.name).keys(body).finalizer}
        if not self.keep_finalizers and ours.intersection(finalizers):
            # The list is replaced whole, so it must be the one that was read.
            others = [each for each in finalizers if each not in ours]
            patch |= {"finalizers": others, "resourceVersion": metadata["resourceVersion"]}
        return patch

    @property
    def _query(self) -> dict[str, str]:
        """Under this manager the stamp is skipped, which would put back what is taken away."""
        return {"fieldManager": self.identity.manager, **({"dryRun": "All"} if self.dry_run else {})}
