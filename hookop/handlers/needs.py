"""`hookop.needs`: the permissions for what handlers do with `client`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hookop.core.resources import AmbiguousResourceError, Resource, Selector
from hookop.errors import DeclarationError
from hookop.handlers.declarations import suggestion

REQUEST_VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")
VERBS = (*REQUEST_VERBS, "bind", "escalate", "impersonate", "use")
"""The last are RBAC's alone: no kind lists them as its own."""
EVERY_NAMESPACE = "*"

_WORD = re.compile(r"([A-Za-z0-9][-.A-Za-z0-9]*)(?:/([-a-z0-9]+))?")


@dataclass(frozen=True, slots=True)
class Need:
    word: str
    selector: Selector
    subresource: str | None
    verbs: tuple[str, ...]
    namespace: str | None
    """None for those that the operator watches."""

    @classmethod
    def of(cls, resource: str | Resource, verbs: Sequence[str], namespace: str | None) -> "Need":
        if isinstance(resource, Resource):
            resource = f"{resource.plural}.{resource.version}.{resource.group}".rstrip(".")
        if not (isinstance(resource, str) and (found := _WORD.fullmatch(resource))):
            raise _wrong(resource, "name one kind in one word, such as 'jobs.batch' or 'deployments.apps/scale'.")
        if not verbs:
            raise _wrong(resource, "give the verbs too, as in hookop.needs('jobs.batch', 'create', 'get').")
        for verb in verbs:
            if verb not in (known := (*VERBS, "apply")):
                raise _wrong(resource, f"{verb!r} is no verb.{suggestion(str(verb), known)} Use {', '.join(known)}.")
        if not (namespace is None or (isinstance(namespace, str) and re.fullmatch(r"\*|[-a-z0-9]+", namespace))):
            raise _wrong(resource, f"namespace= takes one name, or '*' for all, not {namespace!r}.")
        # Applying what does not exist takes `create` as well.
        applying = ("patch",) if found[2] else ("create", "patch")
        spelt_out = (each for verb in verbs for each in (applying if verb == "apply" else (verb,)))
        return cls(resource, Selector.parse(found[1]), found[2], tuple(dict.fromkeys(spelt_out)), namespace)

    def kind_among(self, served: Sequence[Resource]) -> Resource | None:
        """Raises where the kind is served, and cannot be used as this says."""
        try:
            found = self.selector.select(served)
        except AmbiguousResourceError as error:
            raise _wrong(self.word, f"{error}.") from None
        if not found:
            return None
        kind = found[0]
        if self.subresource:
            # RBAC knows subresources that discovery does not: every kind's finalizers, and the kubelet's endpoints.
            if self.subresource not in (*kind.subresources, "finalizers") and kind.name != "nodes":
                known = ", ".join(sorted(kind.subresources)) or "none"
                raise _wrong(self.word, f"{kind} have no subresource {self.subresource!r}. They have: {known}.")
        elif lacking := [verb for verb in self.verbs if verb in REQUEST_VERBS and verb not in kind.verbs]:
            raise _wrong(self.word, f"{kind} have no verb {lacking[0]!r}. They have: {', '.join(sorted(kind.verbs))}.")
        return kind


def _wrong(word: object, problem: str) -> DeclarationError:
    return DeclarationError(f"hookop.needs({word!r}): {problem}")
