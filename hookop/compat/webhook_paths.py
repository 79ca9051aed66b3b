"""kopf answers for each admission handler at /<id>, and operators' charts name those paths."""

from starlette.types import ASGIApp, Receive, Scope, Send

from hookop.admission.routes import HANDLER_ID
from hookop.handlers.kinds import ADMISSION_KINDS
from hookop.handlers.registry import OperatorRegistry, declared


def with_kopfs_paths(app: ASGIApp, registry: OperatorRegistry, root: str | None) -> ASGIApp:
    prefix = f"/{root.strip('/')}".rstrip("/") if root else ""
    routes = {
        f"{prefix}/{each.id}": {"path": f"/admission/{each.kind}", HANDLER_ID: each.id}
        for each in declared(registry, *ADMISSION_KINDS)
    }

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        own = routes.get(scope["path"]) if scope.get("method") == "POST" else None
        await app({**scope, **own} if own else scope, receive, send)

    return route if routes else app
