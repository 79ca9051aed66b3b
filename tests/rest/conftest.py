import contextlib

import httpx
import pytest

import hookop
from tests.support.accounts import rule, token_for


@pytest.fixture
def connect():
    """`connect(operator, token)` is an HTTP client of its server."""
    with contextlib.ExitStack() as stack:

        def client(operator, token=None):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            options = {"verify": operator.ssl_context(), "headers": headers, "trust_env": False, "timeout": 90}
            return stack.enter_context(httpx.Client(base_url=operator.url, **options))

        yield client


@pytest.fixture
def editor(cluster):
    """The token of a ServiceAccount that may read and patch the widgets of the test's namespace."""
    return token_for(cluster, "editor", [rule("widgets", "get list patch")])


@pytest.fixture
def provision(calls):
    """A handler that does as the spec says: `retry` or `fail` with that text, or else succeed."""

    @hookop.on.create("widgets", id="provision")
    @hookop.on.update("widgets", id="provision")
    def handler(spec, name):
        calls.add("provision", name=name)
        if "retry" in spec:
            raise hookop.TemporaryError(spec["retry"], delay=spec.get("delay", 600))
        if "fail" in spec:
            raise hookop.PermanentError(spec["fail"])


@pytest.fixture
def widgets(cluster):
    """The path of the test's widgets."""
    return f"/v1/objects/widgets.test.example/{cluster.namespace}"
