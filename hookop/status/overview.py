"""`/v1/handlers` and `/v1/operator`: what is registered, and how far this replica has come."""

from collections.abc import Iterator

from fastapi import APIRouter, Depends, Request
from pydantic import Field

from hookop.core.essence import field_key
from hookop.handlers.catalog import Catalog
from hookop.handlers.declarations import by_id
from hookop.handlers.kinds import HandlerKind
from hookop.protocol import Model
from hookop.reconciler.reconciler import Reconciler
from hookop.server.auth import authenticated
from hookop.server.errors import refusals
from hookop.server.state import State

router = APIRouter(prefix="/v1", tags=["operator"], dependencies=[Depends(authenticated)], responses=refusals(401, 503))


class DeclaredHandler(Model):
    id: str = Field(examples=["provision"])
    resource: str = Field(examples=["databases.example.com"])
    on: list[str] = Field(examples=[["create", "update"]])
    """Its decorators."""
    field: str | None = Field(examples=[None])
    """The path that it watches."""
    filtered: bool = Field(examples=[False])
    """It has `labels`, `annotations`, `when` or a condition on values."""


class HandlerList(Model):
    items: list[DeclaredHandler]
    """In the order in which they were declared."""


class Shard(Model):
    number: int
    held_by: str | None
    """The replica's host's name and a suffix. Null while none holds it, and on a replica that waits for the Lease."""
    here: bool
    """This replica reconciles its objects."""


class Replica(Model):
    name: str = Field(examples=["default"])
    """The operator's `--name`."""
    version: str
    """Of hookop."""
    reconciling: bool
    """False on a standby, and so is all that follows."""
    listed: bool
    """The first list of every kind is in."""
    first_pass_done: bool
    """Every object of that list has had a pass."""
    resumes_left: int
    """Objects with a resume handler that has started and not finished."""
    resumed: bool
    """The first pass is done, and no resume handler is left."""
    shards: list[Shard] = Field(default_factory=list, examples=[[]])
    """With `--shards`, all of them."""


@router.get("/handlers", summary="List the handlers")
async def list_handlers(state: State) -> HandlerList:
    """For anyone with a token of the cluster."""
    return HandlerList(items=list(declared_handlers(state.context.catalog)))


@router.get("/operator", summary="Show how far this replica has come")
async def get_operator(request: Request, state: State) -> Replica:
    """For anyone with a token of the cluster. The probes do not wait for any of this."""
    reconciler = state.replica.find(Reconciler) if state.replica.leading else None
    passed = bool(reconciler and state.context.informers.first_list.done.is_set())
    left, share = reconciler.resumes_left() if reconciler else 0, state.replica.share
    return Replica(
        name=state.identity.name,
        version=request.app.version,
        reconciling=reconciler is not None,
        listed=bool(reconciler and state.context.informers.synced.is_set()),
        first_pass_done=passed,
        resumes_left=left,
        resumed=passed and not left,
        shards=[
            Shard(number=number, held_by=share.holders.get(number), here=number in share.working)
            for number in range(share.count if share.is_sharded else 0)
        ],
    )


def declared_handlers(catalog: Catalog) -> Iterator[DeclaredHandler]:
    for handlers in catalog:
        for key, group in by_id(handlers.declarations).items():
            yield DeclaredHandler(
                id=key,
                resource=handlers.resource.name,
                on=[kind.value for kind in HandlerKind if any(each.kind is kind for each in group)],
                field=field_key(group[0].path) or None,
                filtered=not all(each.filter.selects_all and each.filter.accepts_all for each in group),
            )
