import functools

import pytest

from hookop.local.processes import free_port


@pytest.fixture(params=["webhook", "no-webhook", "split"])
def mode(request):
    """Split is `hookop serve` with its webhook, and `hookop watch` in a process of its own."""
    return request.param


@pytest.fixture
def start(mode, registry, run_operator, request):
    """Start an operator on the handlers that the test has declared."""
    if mode != "split":
        return lambda: run_operator(registry, webhook=mode == "webhook")
    services = request.getfixturevalue("services")
    watch_once = functools.cache(services.watch)  # the loop outlives a restart of the server

    def start_both():
        server = services.serve(registry)
        watch_once().wait_ready()
        server.wait_ready()
        return server

    return start_both


@pytest.fixture
def start_process(mode, cluster, spawn, request):
    """Start an operator on a file, as a process that can be killed."""
    if mode == "split":
        services = request.getfixturevalue("services")
        services.watch()
        yield lambda file, env=None: services.serve_process(file, env=env).wait_ready()
    else:
        address = f"127.0.0.1:{free_port()}"
        webhook = ["--webhook-url", f"https://{address}"] if mode == "webhook" else ["--no-webhook"]
        flags = ["-n", cluster.namespace, "--standalone", "--listen", address, *webhook]
        yield lambda file, env=None: spawn("run", file, *flags, env=env).wait_ready()
    if cluster.get("mutatingwebhookconfigurations", "hookop-default"):
        cluster.delete("mutatingwebhookconfigurations", "hookop-default")
