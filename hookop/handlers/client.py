"""The `client` argument: requests to the API server in the operator's name, from any thread."""

import asyncio
import concurrent.futures
import contextlib
import functools
import re
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from hookop import floors
from hookop.core.annotations import Identity
from hookop.core.documents import Object, Path
from hookop.handlers.execution import Call
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.seen_secrets import SeenSecrets, seen_secrets
from hookop.kube import client as kube
from hookop.kube.errors import ApiError, KubeError, UnreachableError
from hookop.kube.objects import Objects, ServedKinds
from hookop.kube.warnings import made_from

if TYPE_CHECKING:
    from hookop.kube.api_client import ApiClient

P = ParamSpec("P")
T = TypeVar("T")

_SECRETS = re.compile(r"/api/v1/namespaces/[^/]+/secrets\b")
_DENIAL = re.compile(r'User "[^"]*" cannot (\w+) resource "([^"/]+)(/[^"]+)?" in API group "([^"]*)"')


class Clients:
    """Makes each call's `client`. Their requests all run on the event loop on which this is made."""

    def __init__(self, client: kube.Client, identity: Identity, redact: Sequence[Path]) -> None:
        self.client, self.identity, self.redact = client, identity, redact
        self.kinds, self.loop = ServedKinds(client), asyncio.get_running_loop()
        self._lock, self._closed = threading.Lock(), False
        self._awaited: set[concurrent.futures.Future[Any]] = set()

    def __call__(self, call: Call) -> "Client | AsyncClient":
        inherited = seen_secrets.get() if call.declaration.kind is HandlerKind.SUB else None
        call.secrets = inherited or SeenSecrets(self.redact)
        seen_secrets.set(call.secrets)
        return (AsyncClient if call.declaration.signature.is_async else Client)(_Requests(self, call, call.secrets))

    def check_open(self) -> None:
        if self._closed:
            raise KubeError("not sent, as the operator has stopped")

    def submit(self, work: Callable[[], Coroutine[Any, Any, T]]) -> concurrent.futures.Future[T]:
        with self._lock:
            self.check_open()
            future = asyncio.run_coroutine_threadsafe(work(), self.loop)
            self._awaited.add(future)
        future.add_done_callback(self._awaited.discard)
        return future

    def close(self) -> None:
        """A thread that outlasts the operator must not wait for a loop that has ended."""
        with self._lock:
            self._closed = True
        for future in self._awaited.copy():
            future.cancel()


class _Requests(Objects):
    """Those of one call."""

    def __init__(self, clients: Clients, call: Call, secrets: SeenSecrets) -> None:
        namespace = call.target.body["metadata"].get("namespace") if call.target else None
        # Not the bookkeeping manager, whose writes skip the stamp and are trusted as progress.
        self.manager = f"{clients.identity.manager}.client"
        super().__init__(clients.client, clients.kinds, namespace, self.manager, bool(call.own.get("dryrun")))
        self.clients, self._call, self._secrets = clients, call, secrets

    def send(self, request: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """The answer in a thread, and a coroutine for it on an event loop.

        It goes by where it is called, since a decorator or a closure can take a client from one to the other.
        """
        work = functools.partial(self._answer, request)
        if _running_loop():
            return self._from_a_loop(work)
        try:
            return self.clients.submit(work).result()
        except concurrent.futures.CancelledError:
            raise UnreachableError("the operator stopped before the answer came") from None
        except KubeError as error:
            raise error.with_traceback(None) from None  # fifteen frames of hookop's own would bury the handler's

    async def write(
        self, method: str, url: str, body: Any, query: dict[str, str], content_type: str = kube.JSON
    ) -> Object:
        if query.get("fieldManager") == self.clients.identity.manager:
            raise ValueError(f"the field manager {query['fieldManager']!r} is for hookop's bookkeeping: use another")
        self._secrets.note(body)
        with _discreet(method, url):
            return await super().write(method, url, body, query, content_type)

    @contextlib.contextmanager
    def around_api(self, method: str, path: str) -> Iterator[None]:
        self.check_loop()
        with self._explained(), _discreet(method, path):
            yield

    def check_loop(self) -> None:
        if _running_loop() is not self.clients.loop:
            raise RuntimeError("client.api is asynchronous: use it in an `async def` handler, on the operator's loop")

    async def _from_a_loop(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        try:
            if _running_loop() is self.clients.loop:
                return await work()
            return await asyncio.wrap_future(self.clients.submit(work))
        except KubeError as error:
            raise error.with_traceback(None) from None

    async def _answer(self, request: Callable[[], Coroutine[Any, Any, T]]) -> T:
        before, own = made_from.get(), self._call.target.secret_bodies if self._call.target else []
        token = made_from.set(lambda: (*before(), *own, *self._secrets.bodies()))
        try:
            with self._explained():
                answer = await request()
        finally:
            made_from.reset(token)
        for body in answer if isinstance(answer, list) else [answer]:
            self._secrets.note(body)
        return answer

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        self.clients.check_open()
        try:
            yield
        except ApiError as error:
            if error.code == 404 and not error.absent:  # the kind or its version is no longer served
                self.kinds.forget()
            message = self._call.scrub(error.message)
            if error.code == 403 and (denial := _DENIAL.search(error.message)):
                verb, plural, subresource, group = denial.groups("")
                word = f"{plural}.{group}".rstrip(".") + subresource
                message += f'. Declare it with hookop.needs("{word}", "{verb}"), and `hookop manifests` will grant it'
            error.reword(message, self._call.scrub)
            raise


@contextlib.contextmanager
def _discreet(method: str, path: str) -> Iterator[None]:
    """A complaint about a Secret may quote a part of a value, or a short one, which no search would find."""
    try:
        yield
    except ApiError as error:
        if method != "GET" and _SECRETS.match(path) and error.may_quote:
            fields = ", ".join(str(cause["field"]) for cause in error.details.get("causes") or () if "field" in cause)
            hidden = "the reason is left out, as it may quote the Secret"
            error.reword(f"in {fields}; {hidden}" if fields else hidden, lambda _: hidden)
        raise


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class _Handle:
    def __init__(self, requests: _Requests) -> None:
        self._requests = requests

    @cached_property
    def api(self) -> "ApiClient":
        """A kubernetes-asyncio `ApiClient` with the operator's login, for async handlers. It needs no closing."""
        (requests := self._requests).check_loop()
        floors.require("kubernetes-asyncio", "client.api")
        from hookop.kube.api_client import api_client

        return api_client(requests.client, requests.manager, requests.around_api, dry_run=requests.dry_run)


def _blocking(
    method: Callable[Concatenate[Objects, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Handle, P], T]:
    @functools.wraps(method)
    def send(self: _Handle, /, *arguments: P.args, **options: P.kwargs) -> T:
        answer: T = self._requests.send(lambda: method(self._requests, *arguments, **options))
        return answer

    return send


def _awaited(method: Callable[Concatenate[Objects, P], T]) -> Callable[Concatenate[_Handle, P], T]:
    """The same at run time: only the type differs."""
    return _blocking(method)  # type: ignore[arg-type]


class Client(_Handle):
    """The `client` argument of a plain handler. It is logged in as the operator, and each method blocks."""

    get = _blocking(Objects.get)
    list = _blocking(Objects.list)
    create = _blocking(Objects.create)
    apply = _blocking(Objects.apply)
    patch = _blocking(Objects.patch)
    delete = _blocking(Objects.delete)


class AsyncClient(_Handle):
    """The `client` argument of an async handler. It is logged in as the operator, and each method is awaited."""

    get = _awaited(Objects.get)
    list = _awaited(Objects.list)
    create = _awaited(Objects.create)
    apply = _awaited(Objects.apply)
    patch = _awaited(Objects.patch)
    delete = _awaited(Objects.delete)
