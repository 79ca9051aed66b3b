import contextlib
import itertools
import logging
import subprocess
from pathlib import Path

import httpx
import pytest

import hookop
from hookop.testing import Cluster, ControlPlane
from tests.support import crds
from tests.support.accounts import rule, token_for
from tests.support.audit import Audit
from tests.support.audit import flags as audit_flags
from tests.support.calls import Calls, Gate
from tests.support.processes import Hookop
from tests.support.services import Services

pytest_plugins = ["hookop.testing.fixtures"]


@pytest.fixture(scope="session")
def audit_log(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "audit.log"


@pytest.fixture(scope="session")
def control_plane(audit_log):
    with ControlPlane(api_server_flags=audit_flags(audit_log)) as plane, Cluster(plane.kubeconfig) as admin:
        admin.apply(*crds.STANDING)
        yield plane


@pytest.fixture
def audit(audit_log, cluster):
    return Audit(audit_log, cluster.namespace)


@pytest.fixture(autouse=True)
def registry():
    """Each test declares its handlers in a default registry of its own."""
    hookop.set_default_registry(fresh := hookop.OperatorRegistry())
    return fresh


@pytest.fixture(autouse=True)
def _quick_stop(monkeypatch):
    """A stopping server waits this long for the API server's idle connection, and most tests stop one."""
    monkeypatch.setattr("hookop.server.uvicorn_protocol._FAREWELL_SECONDS", 0.05)


@pytest.fixture
def calls():
    return Calls()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def spawn(tmp_path):
    """`spawn("run", ...)` starts the command, and kills it when the test ends."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Hookop(tmp_path / f"hookop-{next(numbers)}.log", *arguments, **options)
        )


@pytest.fixture
def kubectl(control_plane, cluster):
    def run(*arguments, stdin=None):
        command = [control_plane.binaries / "kubectl", "--cache-dir=", "-n", cluster.namespace, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def example():
    return Path(__file__).parents[1] / "examples" / "apps"


@pytest.fixture(scope="session")
def example_crd(control_plane, example):
    with Cluster(control_plane.kubeconfig) as admin:
        admin.apply(example / "crd.yaml")


@pytest.fixture
def services(cluster, spawn, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Services(cluster, spawn, tmp_path, stack)


@pytest.fixture
def info_logs(caplog):
    caplog.set_level(logging.INFO, "hookop")


@pytest.fixture
def own_kubeconfig(control_plane, cluster, tmp_path):
    """Makes the test's namespace the operator's own, where its Lease and its Secret are."""
    user = {"token": control_plane.token}
    return control_plane.write_kubeconfig(tmp_path / "kubeconfig", user, namespace=cluster.namespace)


@pytest.fixture
def replica(run_operator, own_kubeconfig):
    """Like `run_operator`, but it takes part in the election."""
    defaults = {"standalone": False, "kubeconfig": str(own_kubeconfig), "webhook": False}
    return lambda handlers, **options: run_operator(handlers, **(defaults | options))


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
