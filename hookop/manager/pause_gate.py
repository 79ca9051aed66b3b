"""Makes a pause count from when the watch brings it, though the object's worker still holds an older state."""

from hookop.assembly import Context
from hookop.core.documents import annotations_of, merged
from hookop.protocol import ReconcileReply, ReconcileRequest
from hookop.reconciler.reconciler import Reconciler

# The loop normally comes back by itself, with the pause. After a restore of etcd it may never see it.
_RECHECK_SECONDS = 5.0


class PauseGate:
    """Wraps the reconciler."""

    def __init__(self, context: Context, reconciler: Reconciler) -> None:
        self._identity, self._pauses, self._reconciler = context.identity, context.pauses, reconciler
        self._pauses.on_pause(self._stop_passes)

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        body = request.object
        key, text = self._identity.keys(body).paused, self._pauses.since(body)
        outdated = text is not None and text != annotations_of(body).get(key)
        if outdated:
            request = request.model_copy(update={"object": merged(body, {"metadata": {"annotations": {key: text}}})})
        reply = await self._reconciler(request)
        if self._pauses.since(body) is not None:  # it may have come while the last delete handler ran
            reply.orders.finalizer, reply.finalized = None, False
        if outdated:
            reply.resync_within(_RECHECK_SECONDS)
        return reply

    def _stop_passes(self) -> None:
        for pass_ in self._reconciler.passes.values():
            if self._pauses.since(pass_.snapshot.body) is not None:
                pass_.abandon(None)
