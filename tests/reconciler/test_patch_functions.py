"""`patch.fns`."""

import pytest

import hookop
from hookop.testing import call, wait_until


def joining(name):
    def join(body):
        for section in ("spec", "status"):
            members = body.setdefault(section, {}).setdefault("members", [])
            members += [name] * (name not in members)

    return join


@pytest.mark.parametrize("resource", ["widgets", "gadgets"])
def test_a_function_is_applied_to_the_object_as_it_is_at_the_write(cluster, registry, run_operator, resource):
    raced = []

    def edit(*members):
        cluster.patch(resource, "w", spec={"members": members})
        cluster.patch(
            resource, "w", status={"members": members}, subresource="status" if resource == "widgets" else None
        )

    def racing(body):
        if body["status"]["members"] == ["early"] and not raced:  # after the reconciler's last look, before its write
            raced.append(edit("early", "late"))

    @hookop.on.create(resource)
    def enrol(patch):
        edit("early")
        wait_until(lambda: operator._manager.replica.stores() and stored().get("status"), "the watch")
        patch.metadata.labels["enrolled"] = "yes"
        patch.fns += [lambda body: body.get("status") and racing(body), joining("ours")]

    def stored():
        (store,) = operator._manager.replica.stores().values()
        return store.read(cluster.namespace, "w")

    operator = run_operator(registry, webhook=False)
    cluster.create(resource, "w", spec={})
    body = cluster.wait_converged(resource, "w")
    assert body["spec"]["members"] == body["status"]["members"] == ["early", "late", "ours"]
    assert body["metadata"]["labels"] == {"enrolled": "yes"}


def test_timers_and_mutators_have_them_too(cluster, registry, run_operator):
    hookop.timer("widgets", id="timer")(lambda patch: patch.fns.append(joining("timer")))
    hookop.on.mutate("widgets", operation="CREATE")(lambda patch: patch.fns.append(joining("mutator")))
    run_operator(registry)
    assert cluster.create("widgets", "w", spec={})["spec"] == {"members": ["mutator"]}
    wait_until(lambda: cluster.get("widgets", "w")["spec"] == {"members": ["mutator", "timer"]}, "the timer")
    assert cluster.get("widgets", "w")["status"] == {"members": ["timer"]}


def test_a_function_that_raises_fails_its_handler():
    handler = hookop.on.create("widgets")(lambda patch: patch.fns.append(lambda body: body["absent"]))
    with pytest.raises(hookop.TemporaryError, match=r"patch\.fns raised KeyError"):
        call(handler)
