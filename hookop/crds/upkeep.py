"""What a running operator does about the CRDs of its kinds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from hookop.core.documents import Object, lookup
from hookop.core.resources import CRDS
from hookop.crds.differences import differences
from hookop.kube.access import Permission
from hookop.kube.client import MERGE_PATCH, Client
from hookop.kube.errors import ApiError
from hookop.kube.retry import retry_transient
from hookop.logs import log
from hookop.models.definition import CONVERT_PATH, Definition, conversion_by
from hookop.part import Part

_SHOWN = 8


@dataclass(frozen=True)
class CrdUpkeep(Part):
    client: Client
    definitions: Sequence[Definition]
    has_webhook: bool

    def permissions(self) -> Iterator[Permission]:
        for each in self._converted if self.has_webhook else ():
            yield from (Permission(verb, CRDS.group, CRDS.plural, name=each.name) for verb in ("get", "patch"))

    async def prepare(self) -> None:
        for each in self.definitions:
            await retry_transient(f"read the CRD {each.name}", partial(self._compare, each))
        if self._converted and not self.has_webhook:
            names = ", ".join(each.name for each in self._converted)
            log.warning("No conversion webhook is registered for %s: give --webhook-url or --webhook-service", names)

    async def publish(self, client_config: Callable[[str], Object], will_do: Callable[[Object], bool]) -> None:
        """Point conversions at this operator, unless the `clientConfig` that is there `will_do`."""
        for each in self._converted:
            url, wanted = CRDS.url(name=each.name), client_config(CONVERT_PATH)
            if not (found := await self.client.find(url)) or len(found["spec"]["versions"]) < 2:
                continue
            present = lookup(found, ("spec", "conversion", "webhook", "clientConfig"))
            if present != wanted and not (present and will_do(present)):
                conversion = conversion_by(dict.fromkeys(present or ()) | wanted)
                patch = {"metadata": {"resourceVersion": found["metadata"]["resourceVersion"]}}
                await self.client.patch(url, patch | {"spec": {"conversion": conversion}}, kind=MERGE_PATCH)
                log.debug("Wrote the conversion webhook of %s", each.name)

    @property
    def _converted(self) -> list[Definition]:
        return [each for each in self.definitions if each.needs_conversion]

    async def _compare(self, definition: Definition) -> None:
        try:
            served = await self.client.find(CRDS.url(name=definition.name))
        except ApiError as error:
            if error.code != 403:
                raise
            log.info("The CRD %s is not compared with its models: the operator may not get it", definition.name)
            return
        if served and (found := list(differences(definition.crd(), served))):
            rest = [f"and {len(found) - _SHOWN} more"] if len(found) > _SHOWN else []
            text = "The cluster's CRD %s differs from the models: %s. `hookop crds` prints the one that they give."
            log.warning(text, definition.name, "; ".join([*found[:_SHOWN], *rest]))
