"""What operators and their tests rely on under kopf, beyond what the differential story tells."""

import functools
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import hookop
from hookop.compat import kopf, translation
from hookop.compat.dialect import Kopf
from hookop.compat.kopf.testing import KopfRunner
from hookop.compat.namesakes import settle_namesakes
from hookop.core.resources import VALIDATING
from hookop.manager.manager import Manager
from hookop.testing import wait_until
from tests.support.objects import logged
from tests.support.processes import run_hookop


@pytest.fixture
def settings():
    return kopf.OperatorSettings()


@pytest.fixture
def start(run_operator, registry, settings):
    def run(**options):
        settle_namesakes(registry)
        manager = partial(Manager, dialect=Kopf(registry, settings))
        return run_operator(registry, settings=settings, _manager=manager, **{"webhook": False, **options})

    return run


@pytest.fixture
def embed(cluster, own_kubeconfig):
    """Runs `kopf.run()` for a registry with a handler of that id, and returns once it is ready or a standby."""
    stop = threading.Event()

    def run(pool, resource, handler, **options):
        registry = kopf.OperatorRegistry()
        kopf.on.create(resource, id=handler, registry=registry)(lambda **_: "done")
        options |= {"kubeconfig": str(own_kubeconfig), "namespace": cluster.namespace}
        return pool.submit(kopf.run, registry=registry, stop_flag=stop, **options)

    with ThreadPoolExecutor(8) as pool:
        yield partial(run, pool)
        stop.set()


def leases(cluster):
    return sorted(each["metadata"]["name"] for each in cluster.list("leases"))


def test_different_programs_in_a_namespace_all_work_and_replicas_of_one_elect(cluster, embed):
    for resource, handler in (("widgets", "one"), ("widgets", "one"), ("gadgets", "two")):
        embed(resource, handler)
    embed("configmaps", "three", name="third", ready_flag=(ready := threading.Event()))
    for resource in ("widgets", "gadgets"):
        cluster.create(resource, "w", spec={})
        cluster.wait_converged(resource, "w")
    wait_until(ready.is_set, "the named one")
    assert len(leases(cluster)) == 3 and "hookop-third" in leases(cluster)


def test_with_peering_the_lease_outlasts_a_change_of_handlers(cluster, embed):
    first, second = threading.Event(), threading.Event()
    embed("widgets", "old", peering_name="ours", ready_flag=first)
    wait_until(first.is_set, "the first")
    embed("widgets", "new", peering_name="ours")
    embed("gadgets", "other", peering_name="theirs", ready_flag=second)
    wait_until(second.is_set, "the one with another peering")
    cluster.create("widgets", "w", spec={})
    assert cluster.wait_converged("widgets", "w")["status"] == {"old": "done"}
    assert len(leases(cluster)) == 2
    assert "The operator still runs" in run_hookop("release", "widgets", "-n", cluster.namespace).stderr


@pytest.mark.parametrize("storage", [kopf.AnnotationsProgressStorage, kopf.StatusProgressStorage])
def test_a_handler_learns_from_its_storage_how_the_others_have_fared(cluster, start, settings, storage):
    settings.persistence.progress_storage = storage = storage()

    @kopf.on.create("widgets", id="parent")
    def parent(**_):
        @kopf.subhandler(id="bad")
        def bad(**_):
            raise kopf.PermanentError("no")

        @kopf.subhandler(id="next")
        def following(body, **_):
            failed = storage.fetch(key="parent/bad", body=body)
            return [failed["failure"], failed["retries"], failed["message"], storage.fetch(key="later", body=body)]

    kopf.on.create("widgets", id="later")(lambda body, **_: storage.fetch(key="parent/next", body=body)["success"])
    start()
    cluster.create("widgets", "w", spec={})
    wait_until(lambda: "later" in cluster.get("widgets", "w").get("status", {}), "the last handler")
    assert cluster.get("widgets", "w")["status"] == {"parent/next": [True, 1, "no", None], "later": True}


def test_functions_with_one_id_all_run(cluster, start, calls, caplog):
    for decorator, word in ((kopf.on.create, "first"), (kopf.on.delete, "gone"), (kopf.on.create, "second")):
        decorator("widgets", id="handler")(lambda word=word, **_: calls.add(word) or word)
    start()
    cluster.create("widgets", "w", spec={})
    assert cluster.wait_converged("widgets", "w")["status"] == {"handler": "first", "handler-2": "second"}
    logged(caplog, "runs as 'handler-2'")
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["first", "second", "gone"]


def test_numbers_in_settings_may_be_texts(settings):
    settings.watching.server_timeout, settings.watching.client_timeout = "300", "400"
    settings.queueing.worker_limit, settings.networking.request_timeout = "7", ""
    translation.translate(settings)
    assert (settings.watching.server_timeout, settings.watching.client_timeout) == (300, 400)
    assert (settings.execution.concurrency, settings.networking.request_timeout) == (7, 30)
    settings.watching.server_timeout = "5m"
    with pytest.raises(hookop.OperatorError, match="server_timeout must be a number, not '5m'"):
        translation.translate(settings)


def test_reason_has_kopfs_members_and_hookops_are_among_them():
    assert [str(each) for each in kopf.Reason] == ["create", "update", "delete", "resume", "noop", "free", "gone"]
    assert kopf.Reason.CREATE is kopf.Reason("create") is kopf.Reason["CREATE"] is hookop.Reason.CREATE
    assert isinstance(hookop.Reason.DELETE, kopf.Reason) and kopf.Reason("gone") is kopf.Reason.GONE


def test_imports_and_loggers_are_those_of_kopf(tmp_path):
    (folder := tmp_path / "operator").mkdir()
    for name in ("mailbox", "secrets"):  # hookop has imported the standard library's second one
        (folder / f"{name}.py").write_text("OWN = True\n")
    (folder / "operator.py").write_text("""
import logging, mailbox, secrets, kopf, pytest
from kopf._cogs.clients.errors import APIError, APINotFoundError
from kopf._core.intents.registries import SmartOperatorRegistry

assert mailbox.OWN and secrets.OWN
error = APINotFoundError({"code": 404, "message": "gone"}, status=404, headers={})
assert isinstance(error, APIError) and (error.status, error.code, error.message) == (404, 404, "gone")
with pytest.raises(ImportError, match="patch_obj"):
    from kopf._cogs.clients.patching import patch_obj

logger = kopf.ObjectLogger(body={"metadata": {"name": "w"}}, settings=None)
logging.getLogger("kopf.objects").setLevel(logging.WARNING)
logger.info("Hidden")
logger.warning("Shown", extra={"size": 2})

@kopf.on.startup()
def stop(**_):
    raise kopf.PermanentError("far enough")
""")
    command = [sys.executable, "-m", "hookop", "run", "--kopf", "-A", folder / "operator.py"]
    flags = ["--log-format=json", "--log-refkey=k8s", "--log-prefix"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
    assert "far enough" in done.stderr and "Hidden" not in done.stderr, done.stderr
    line = json.loads(done.stderr.splitlines()[0])
    assert (line["message"], line["severity"], line["k8s"]["name"], line["size"]) == ("[w] Shown", "warn", "w", 2)


def test_kopf_runners_output_has_the_lines_that_tests_look_for(cluster, registry):
    @kopf.on.create("widgets", id="flaky")
    def flaky(logger, retry, **_):
        logger.info("Try %d", retry)
        if not retry:
            raise kopf.TemporaryError("not yet", delay=0)

    kopf.on.delete("widgets", id="broken", errors=kopf.ErrorsMode.PERMANENT)(lambda **_: 1 / 0)
    kopf.on.event("widgets", id="noisy")(lambda **_: 1 / 0)
    with KopfRunner(["run", "--standalone", "--verbose", "-n", cluster.namespace], registry=registry) as runner:
        wait_until(lambda: "Initial authentication has finished." in runner.output, "the login")
        cluster.create("widgets", "w", spec={})
        cluster.wait_converged("widgets", "w")
        cluster.delete("widgets", "w")
        wait_until(lambda: "Deleted, really deleted" in runner.output, "the deletion")
    assert "Activity 'login_with_kubeconfig' succeeded." in runner.output
    assert "Handler 'noisy' failed with an exception and will ignore it" in runner.output
    lines = iter(re.findall(rf"\[{cluster.namespace}/w\] (.*)", runner.output))
    for start in (
        *("Adding the finalizer", "Creation is in progress: {", "Handler 'flaky' is invoked.", "Try 0"),
        *("Handler 'flaky' failed temporarily: not yet", "Try 1", "Handler 'flaky' succeeded."),
        *("Creation is processed: 1 succeeded; 0 failed.", "Deletion is in progress:"),
        *("Handler 'broken' failed with an exception and will stop now", "Removing the finalizer"),
    ):
        assert any(line.startswith(start) for line in lines), f"{start!r} is not in its place in {runner.output}"


@pytest.mark.parametrize("persistent", [False, True])
def test_managed_webhooks_go_with_the_operator_unless_they_are_persistent(cluster, start, settings, persistent):
    settings.admission.server, settings.admission.managed = kopf.WebhookServer(), "auto.test.example"
    kopf.on.validate("widgets", persistent=persistent)(lambda **_: None)
    operator = start()
    registered = functools.partial(cluster.get, VALIDATING.name, "hookop-default")
    assert registered()["webhooks"]
    operator.stop()
    assert bool(registered().get("webhooks")) is persistent


def test_a_field_handler_does_not_wait_for_a_creation_that_waits_for_it(cluster, start):
    @kopf.on.create("widgets", id="built")
    def built(status, **_):
        if "approved" not in status:
            raise kopf.TemporaryError("no approval yet", delay=0.1)
        return True

    @kopf.on.field("widgets", field="spec.approver")
    def approve(new, patch, **_):
        patch.status["approved"] = new

    start()
    cluster.create("widgets", "w", spec={})
    cluster.wait_for("widgets", "w", lambda body: "no approval yet" in str(body["metadata"]["annotations"]))
    cluster.patch("widgets", "w", spec={"approver": "ops"})
    assert cluster.wait_converged("widgets", "w")["status"] == {"approved": "ops", "built": True}
