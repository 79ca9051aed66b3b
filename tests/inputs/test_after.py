"""`after=`: who waits for whom."""

import time

import hookop
from hookop.testing import wait_until
from tests.support.children import config_map, values
from tests.support.objects import FINALIZER, pass_a_marker, report_of, wait_for_reason, wait_for_state
from tests.support.secrets import secret, texts


def obey(spec):
    if "retry" in spec:
        raise hookop.TemporaryError("not yet", delay=600)
    if "fail" in spec:
        raise hookop.PermanentError("never")


def test_each_waits_for_success_on_the_latest_and_runs_again_for_a_new_result(cluster, run_operator, registry, calls):
    @hookop.on.change("widgets", id="use", field="spec.plan", after=["provision"])
    def use(status):
        calls.add("use", host=status["provision"])

    @hookop.on.change("widgets", id="last", field="spec.plan", after=[use])
    def last():
        calls.add("last")

    @hookop.on.change("widgets", id="provision", related={"secrets": lambda: "host"})
    def provision(spec, related):
        calls.add("provision")
        obey(spec)
        return texts(related)

    @hookop.on.sync("widgets", id="maps", children=["configmaps"], after=[provision])
    def maps(status, spec):
        return [config_map("c", value=f"{status['provision']} {spec['plan']}")]

    def ran():
        found = [call.handler for call in calls]
        calls.clear()
        return found

    secret(cluster, "host", "a")
    run_operator(registry)
    cluster.create("widgets", "w", spec={"plan": 1, "retry": True})
    wait_for_state(cluster, "provision", "retrying")
    wait_for_reason(cluster, "use/spec.plan", "it waits for provision")
    wait_for_reason(cluster, "maps", "it waits for provision")
    assert (ran(), values(cluster)) == (["provision"], {})

    cluster.patch("widgets", "w", spec={"retry": None})
    cluster.wait_converged("widgets", "w")
    assert (ran(), values(cluster)) == (["provision", "use", "last"], {"c": "a 1"})

    cluster.patch("widgets", "w", spec={"other": 1})
    cluster.wait_converged("widgets", "w")
    assert ran() == ["provision"]

    secret(cluster, "host", "b")
    cluster.wait_converged("widgets", "w")
    assert (calls[-1].host, ran(), values(cluster)) == ("b", ["provision", "use"], {"c": "b 1"})

    cluster.patch("widgets", "w", spec={"plan": 2, "fail": True})
    wait_for_reason(cluster, "use/spec.plan", "it waits for provision, which has failed")
    wait_for_reason(cluster, "maps", "it waits for provision, which has failed")
    assert (report_of(cluster).state, ran(), values(cluster)) == ("failed", ["provision"], {"c": "b 1"})


def test_an_edit_during_creation_reaches_the_one_that_creation_waits_for(cluster, registry, run_operator, calls):
    @hookop.on.create("widgets", id="first")
    @hookop.on.update("widgets", id="first")
    def first(spec):
        return spec["size"]

    @hookop.on.create("widgets", id="second", after=[first])
    def second(spec, status):
        obey(spec)
        calls.add("second", size=status["first"])

    hookop.on.update("widgets", id="later", field="spec.other", after=[first])(lambda: calls.add("later"))
    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": 1, "retry": True, "other": 1})
    cluster.create("widgets", "plain", spec={"size": 5, "other": 1})
    cluster.wait_converged("widgets", "plain")
    assert not calls.of("later"), "a first result is no update"
    wait_for_state(cluster, "second", "retrying")
    cluster.patch("widgets", "w", spec={"size": 2, "retry": None})
    cluster.wait_converged("widgets", "w")
    assert [call.size for call in calls.of("second")] == [5, 2] and len(calls.of("later")) == 1


def test_one_that_does_not_apply_is_not_waited_for_and_one_that_may_yet_come_is(cluster, registry, run_operator, calls):
    hookop.on.change("widgets", id="aws", when=lambda spec: spec["cloud"] == "aws")(lambda: calls.add("aws"))
    hookop.on.change("widgets", id="approved", when=lambda status: "ok" in status)(lambda: calls.add("approved"))
    hookop.on.change("widgets", id="dns", after=["aws"])(lambda: calls.add("dns"))
    hookop.on.change("widgets", id="bill", after=["approved"])(lambda: calls.add("bill"))
    run_operator(registry)
    cluster.create("widgets", "w", spec={"cloud": "gcp"})
    wait_for_state(cluster, "dns", "succeeded")
    wait_for_reason(cluster, "bill", "it waits for approved, which its filters keep from running for now")
    assert report_of(cluster).state == "behind"
    cluster.patch("widgets", "w", subresource="status", status={"ok": True})
    cluster.wait_converged("widgets", "w")
    assert [call.handler for call in calls] == ["dns", "approved", "bill"]


def test_cleanup_goes_in_order_and_a_failed_dump_keeps_the_object(cluster, registry, run_operator, calls):
    hookop.on.delete("widgets", id="drop", after=["dump", "unlist"])(lambda status: calls.add("drop", **status))
    hookop.on.delete("widgets", id="unlist", labels={"listed": "yes"})(lambda: calls.add("unlist"))

    @hookop.on.delete("widgets", id="dump")
    def dump(spec):
        obey(spec)
        return "file"

    run_operator(registry)
    cluster.create("widgets", "w", spec={"fail": True})
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    wait_for_reason(cluster, "drop", "it waits for dump, which has failed")
    pass_a_marker(cluster)
    assert cluster.get("widgets", "w")["metadata"]["finalizers"] == [FINALIZER] and not calls
    cluster.patch("widgets", "w", spec={"fail": None})
    cluster.wait_gone("widgets", "w")
    assert [(call.handler, call.dump) for call in calls] == [("drop", "file")]


def test_own_writes_are_slowed_down_also_when_the_writer_comes_after_another(
    cluster, registry, run_operator, calls, caplog
):
    hookop.on.change("widgets", id="provision")(lambda: None)

    @hookop.on.change("widgets", id="bill", after=["provision"])
    def bill(patch):
        calls.add("bill")
        patch.metadata.annotations["billed-at"] = str(time.time())

    run_operator(registry)
    cluster.create("widgets", "w")
    wait_until(lambda: len(calls) >= 20 or any("times in a row" in each for each in caplog.messages))
    assert len(calls) < 20, "no wait and no warning"


def test_a_create_handlers_new_result_runs_the_update_handler_after_it(cluster, run_operator, calls):
    cluster.create("widgets", "w")
    for revision in (1, 2):
        registry = hookop.OperatorRegistry()
        options = {"registry": registry, "param": revision}
        hookop.on.create("widgets", id="provision", revision=revision, **options)(lambda param: f"host-{param}")
        hookop.on.update("widgets", id="dns", after=["provision"], **options)(lambda: calls.add("dns"))
        operator = run_operator(registry)
        assert cluster.wait_converged("widgets", "w")["status"]["provision"] == f"host-{revision}"
        pass_a_marker(cluster)
        operator.stop()
    assert calls.of("dns"), "it is converged, and dns has not heard of host-2"


def test_a_resume_keeps_to_after(cluster, registry, run_operator, calls):
    @hookop.on.change("widgets", id="provision")
    def provision(spec):
        if spec.get("fail"):
            raise hookop.PermanentError("never")

    @hookop.on.resume("widgets", id="bill")
    @hookop.on.create("widgets", id="bill", after=[provision])
    def bill(reason, name):
        calls.add(reason, name=name)

    cluster.create("widgets", "w", spec={})
    operator = run_operator(registry)
    cluster.patch("widgets", "w", spec={"fail": True})
    wait_for_state(cluster, "provision", "failed")
    operator.stop()
    run_operator(registry, wait=False)
    pass_a_marker(cluster, spec={})
    assert not [call for call in calls.of("resume") if call.name == "w"]


def test_updates_wait_for_a_create_handler_that_after_has_held_up(cluster, registry, run_operator, calls):
    @hookop.on.change("widgets", id="network")
    def network(spec):
        if spec["size"] == 1:
            raise hookop.PermanentError("too small")

    hookop.on.create("widgets", id="create", after=[network])(lambda: calls.add("create"))
    hookop.on.update("widgets", id="resize")(lambda: calls.add("resize"))
    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": 1})
    wait_for_state(cluster, "network", "failed")
    cluster.patch("widgets", "w", spec={"size": 2})
    cluster.wait_converged("widgets", "w")
    assert [call.handler for call in calls] == ["create", "resize"]


def test_cleanup_order_does_not_depend_on_the_order_of_declaration(cluster, registry, run_operator, calls):
    hookop.on.delete("widgets", id="dump", when=lambda status: "freeze" in status)(lambda: calls.add("dump"))
    hookop.on.delete("widgets", id="freeze")(lambda: calls.add("freeze") or True)
    hookop.on.delete("widgets", id="drop", after=["dump"])(lambda: calls.add("drop"))
    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["freeze", "dump", "drop"]


def test_a_new_result_of_a_step_runs_those_after_its_parent(cluster, registry, run_operator, calls):
    @hookop.on.change("widgets", id="provision")
    async def provision(spec):
        hookop.register(lambda: spec["host"], id="host")

    @hookop.on.change("widgets", id="dns", field="spec.zone", after=[provision])
    def dns(status):
        calls.add("dns", host=status["provision/host"])

    run_operator(registry)
    cluster.create("widgets", "w", spec={"host": "a", "zone": "z"})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"host": "b"})
    cluster.wait_converged("widgets", "w")
    assert [call.host for call in calls] == ["a", "b"]


def test_nothing_runs_after_a_new_create_handler_that_never_has(cluster, run_operator, calls):
    first, second = hookop.OperatorRegistry(), hookop.OperatorRegistry()
    hookop.on.create("widgets", id="old", registry=first)(lambda: "host")
    hookop.on.create("widgets", id="provision", registry=second)(lambda name: calls.add("provision", name=name))
    hookop.on.change("widgets", id="dns", after=["provision"], registry=second)(
        lambda name: calls.add("dns", name=name)
    )
    cluster.create("widgets", "w")
    run_operator(first).stop()
    run_operator(second)
    pass_a_marker(cluster)
    assert [call.handler for call in calls if call.name == "w"] == ["provision", "dns"]
