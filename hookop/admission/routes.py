"""`POST /admission/mutate` and `/admission/validate`."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Request, Response

from hookop.admission.handlers import Admission, AdmissionCall
from hookop.admission.review import Review, documented
from hookop.admission.write import Write
from hookop.core.documents import lookup
from hookop.core.resources import Resource
from hookop.handlers.catalog import Catalog
from hookop.handlers.kinds import HandlerKind
from hookop.server.budget import Claim
from hookop.server.client_ca import PEER
from hookop.server.state import state_of
from hookop.tasks import within

router = APIRouter()

HANDLER_ID = "hookop.handler"
"""In a request's scope: only the handlers with this id are called."""

Slug = Annotated[str, Path(description="The first label of the handler's webhook's name.")]

_ALL = "For a webhook configuration of your own. It calls every `on.{}` handler that matches, in order."
_ONE = "Called by the API server. hookop registers one webhook for each `on.{}` handler."
# The API server waits for 30.
_TAKE_UP_SECONDS = 15
_UNKNOWN = {404: {"description": "This replica has no such handler for that resource."}}


def _documented(summary: str, description: str, kind: HandlerKind) -> dict[str, Any]:
    route = documented(summary, description.format(kind))
    return route | {"responses": route["responses"] | _UNKNOWN}


@router.post("/admission/mutate", **_documented("Run the mutators", _ALL, HandlerKind.MUTATE))
async def mutate(request: Request) -> Response:
    return await _admit(request, HandlerKind.MUTATE, None)


@router.post("/admission/mutate/{handler}", **_documented("Run one mutator", _ONE, HandlerKind.MUTATE))
async def mutate_with(request: Request, handler: Slug) -> Response:
    return await _admit(request, HandlerKind.MUTATE, handler)


@router.post("/admission/validate", **_documented("Run the validators", _ALL, HandlerKind.VALIDATE))
async def validate(request: Request) -> Response:
    return await _admit(request, HandlerKind.VALIDATE, None)


@router.post("/admission/validate/{handler}", **_documented("Run one validator", _ONE, HandlerKind.VALIDATE))
async def validate_with(request: Request, handler: Slug) -> Response:
    return await _admit(request, HandlerKind.VALIDATE, handler)


async def _admit(request: Request, kind: HandlerKind, slug: str | None) -> Response:
    with Claim(state_of(request).budget) as claim:
        return await _answer(request, await Review.read(request, claim), kind, slug)


async def _answer(request: Request, review: Review, kind: HandlerKind, slug: str | None) -> Response:
    state = state_of(request)
    group, version, plural = (lookup(review.request, ("resource", key)) for key in ("group", "version", "resource"))
    asked = Resource(group or "", version, plural)
    admission = state.replica.find(Admission)
    catalog = admission.context.catalog if admission else Catalog({})
    if catalog.may_grow and not catalog.for_resource(asked):
        await within(_TAKE_UP_SECONDS, _taken_up(catalog, asked))
    handlers = catalog.for_resource(asked)
    known = handlers.admitting[kind] if handlers else {}
    only = request.scope.get(HANDLER_ID)
    chosen = [each for name, each in known.items() if slug in (None, name) and only in (None, each.id)]
    if not (admission and handlers and chosen):
        # Not an approval: a replica that is starting, or older than the configuration, must not wave writes through.
        raise HTTPException(404, f"This replica has no such on.{kind} handler for that resource.")
    write = Write(review, dict(request.headers), request.scope.get(PEER))
    return await AdmissionCall(state, admission, review, handlers, write).answer(chosen)


async def _taken_up(catalog: Catalog, resource: Resource) -> None:
    """The first write to a new kind may come before this replica has noticed its CRD."""
    while resource not in catalog.served:  # noqa: ASYNC110 - another thread adds it
        await asyncio.sleep(0.05)
