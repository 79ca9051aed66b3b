import contextlib
import itertools
import subprocess

import pytest

import hookop
from hookop.testing import Cluster, ControlPlane
from tests.support import crds
from tests.support.audit import Audit
from tests.support.audit import flags as audit_flags
from tests.support.calls import Calls, Gate
from tests.support.processes import Hookop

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
