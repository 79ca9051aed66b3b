"""The OpenAPI document: the routes, and the handlers of the operator that serves it."""

import copy
import re
from typing import Any

from fastapi import FastAPI

from hookop.handlers.catalog import Catalog
from hookop.status.overview import declared_handlers

_DESCRIPTION = """\
See whether an operator's handlers have caught up with its objects, run them again, and pause them.

Routes under `/v1` take a Kubernetes token, such as one from `kubectl create token NAME`, and allow what RBAC allows
on the object itself. The [status page](./) shows the same at a glance.
"""

_TAGS = [
    {"name": "objects", "description": "Where each object stands."},
    {"name": "operator", "description": "What is registered, and how far this replica has come."},
    {"name": "monitoring", "description": "For the kubelet and Prometheus. They need no token."},
    {"name": "admission", "description": "For the API server."},
    {"name": "reconcile", "description": "For a watch loop: `hookop watch` or Metacontroller."},
]


def describe(app: FastAPI) -> None:
    app.description, app.openapi_tags, of_routes = _DESCRIPTION, _TAGS, app.openapi

    def openapi() -> dict[str, Any]:
        context = app.state.hookop.replica.context if hasattr(app.state, "hookop") else None
        return _with_handlers(of_routes(), context.catalog) if context else of_routes()

    app.openapi = openapi  # type: ignore[method-assign]  # FastAPI's documented way


def _with_handlers(document: dict[str, Any], catalog: Catalog) -> dict[str, Any]:
    handlers = list(declared_handlers(catalog))
    if not handlers:
        return document
    document = copy.deepcopy(document)
    rows = [f"| {_text(each.id)} | {each.resource} | {', '.join(each.on)} |" for each in handlers]
    table = ["", "### This operator's handlers", "", "| Handler | Resource | On |", "|---|---|---|", *rows, ""]
    document["info"]["description"] += "\n".join(table)

    resources = {each.resource: {"value": each.resource} for each in handlers}
    triggers = {"default": {"summary": "The update handlers, and any that has failed", "value": {"handlers": []}}}
    for kind in catalog:
        triggers |= {f"{kind.resource} {each.id}": {"value": {"handlers": [each.id]}} for each in kind.changing}
    for path, operations in document["paths"].items():
        for operation in operations.values() if path.startswith("/v1/objects/") else ():
            next(each for each in operation["parameters"] if each["name"] == "resource")["examples"] = resources
            if path.endswith("/reconcile"):
                operation["requestBody"]["content"]["application/json"]["examples"] = triggers
    return document


def _text(words: str) -> str:
    """An id is text, not Markdown."""
    return re.sub(r"([^\w\s])", r"\\\1", " ".join(words.split()))
