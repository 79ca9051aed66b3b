"""A sync handler with one child and one related object, for the machine. The middleware is the real one."""

import itertools

import hookop
from hookop.assembly import Context
from hookop.children.inputs import children_record
from hookop.children.middleware import SyncMiddleware
from hookop.children.notes import ChildNotes
from hookop.children.owned import grouped, origin_of
from hookop.controller.scope import WatchScope
from hookop.core.documents import lookup, merged
from hookop.handlers.related import Picker
from hookop.protocol import RelatedRule, ungrouped
from tests.promise.api_server import IDENTITY

KINDS = [hookop.Resource("", "v1", f"{kind.lower()}s", kind=kind) for kind in ("ConfigMap", "Secret")]


def content(spec, status, secret):
    return {"from": repr((spec.get("a"), lookup(status, ("provision",)), secret["data"]["key"]))}


class Family:
    def __init__(self):
        self.children, self._versions = [], map(str, itertools.count(1))
        self.change(0, lose_the_child=False)

    def declare(self, resource, registry):
        options = {"children": ["configmaps"], "related": {"secrets": lambda: "s"}, "registry": registry}

        @hookop.on.sync(resource.plural, id="sync", **options)
        async def sync(spec, status, related):
            data = content(spec, status, related["secrets"]["s"])
            return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": data}]

    def around(self, reconciler, catalog, executor):
        self._context = Context(IDENTITY, None, catalog, WatchScope([]), executor, None, None, Picker(KINDS))
        middleware = SyncMiddleware(self._context, reconciler, lambda *_: 0)
        (self._owned,) = middleware.owned()
        return middleware

    def change(self, key, lose_the_child):
        metadata = {"name": "s", "namespace": "n", "uid": "s", "resourceVersion": next(self._versions)}
        self.secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"key": str(key)}}
        self.children = [] if lose_the_child else self.children

    def before_call(self, request):
        request.attachments = grouped(request.object, self.children)
        request.related = grouped(request.object, [*ungrouped(request.related), self.secret])
        request.report.picked_by.append(RelatedRule(api_version="v1", resource="secrets", namespace="n", names=["s"]))

    def after_reply(self, request, reply, delivered):
        """As the controller does: children first, then the parent's annotation. Returns whether there was work."""
        if not (notes := ChildNotes(IDENTITY, request.object, reply)).status:
            return False
        (manifest,) = reply.attachments
        differs = [origin_of(child, IDENTITY) for child in self.children] != [origin_of(manifest, IDENTITY)]
        if differs and delivered:
            owners = [
                {"apiVersion": request.object["apiVersion"], "kind": request.object["kind"], "name": "w", "uid": "u"}
            ]
            owners[0]["controller"] = True
            metadata = {"uid": "c", "resourceVersion": next(self._versions), "ownerReferences": owners}
            self.children = [merged(manifest, {"metadata": metadata})]
        record = children_record(self._context, self._owned, request.object, self.children) if differs else None
        notes.write([], ("no answer",) * (differs and not delivered), record)
        return differs

    def unmet(self, body):
        wanted = content(body["spec"], body.get("status"), self.secret)
        return [] if [child["data"] for child in self.children] == [wanted] else ["child"]
