"""kopf answers for each admission handler at /<id>, and operators' charts name those paths."""

from collections.abc import Mapping

from starlette.types import ASGIApp, Receive, Scope, Send

from hookop.admission.routes import HANDLER_ID
from hookop.handlers.declarations import Declaration
from hookop.handlers.kinds import ADMISSION_KINDS
from hookop.handlers.registry import OperatorRegistry, declared


def kopfs_paths(registry: OperatorRegistry, server: object) -> dict[str, Declaration]:
    root = getattr(server, "path", None)
    prefix = f"/{root.strip('/')}".rstrip("/") if root else ""
    return {f"{prefix}/{each.id}": each for each in declared(registry, *ADMISSION_KINDS)}


def with_kopfs_paths(app: ASGIApp, paths: Mapping[str, Declaration]) -> ASGIApp:
    routes = {path: {"path": f"/admission/{each.kind}", HANDLER_ID: each.id} for path, each in paths.items()}

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        own = routes.get(scope["path"]) if scope.get("method") == "POST" else None
        await app({**scope, **own} if own else scope, receive, send)

    return route if routes else app
