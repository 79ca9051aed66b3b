import pytest

from hookop.local.processes import free_port


@pytest.fixture(params=["webhook", "no-webhook"])
def mode(request):
    return request.param


@pytest.fixture
def start(mode, registry, run_operator):
    """Start an operator on the handlers that the test has declared."""
    return lambda: run_operator(registry, webhook=mode == "webhook")


@pytest.fixture
def start_process(mode, cluster, spawn):
    """Start an operator on a file, as a process that can be killed."""
    address = f"127.0.0.1:{free_port()}"
    webhook = ["--webhook-url", f"https://{address}"] if mode == "webhook" else ["--no-webhook"]
    flags = ["-n", cluster.namespace, "--standalone", "--listen", address, *webhook]
    yield lambda file, env=None: spawn("run", file, *flags, env=env).wait_ready()
    if cluster.get("mutatingwebhookconfigurations", "hookop-default"):
        cluster.delete("mutatingwebhookconfigurations", "hookop-default")
