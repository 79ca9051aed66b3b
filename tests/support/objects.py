"""Reading what an operator has stored."""

from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from hookop.status.inspector import Inspector
from hookop.testing import wait_until

PROGRESS, SEQ, FINALIZER = "hookop.dev/progress", "hookop.dev/seq", "hookop.dev/finalizer"


def annotations(body):
    return body["metadata"].get("annotations", {})


def handler_of(cluster, handler, resource="widgets", name="w"):
    handlers = status_of(cluster.get(resource, name), Identity()).handlers
    return next((each for each in handlers if each.id == handler), None)


def wait_for_state(cluster, handler, state, resource="widgets", name="w"):
    def reached():
        found = handler_of(cluster, handler, resource, name)
        return found if found and found.state == state else None

    return wait_until(reached, lambda: f"{handler} to be {state}, not {handler_of(cluster, handler, resource, name)}")


def pass_a_marker(cluster, resource="widgets", **fields):
    """Have the operator handle a newer object, by when it has seen all that came before."""
    name = f"marker-{len(cluster.list(resource))}"
    cluster.create(resource, name, **fields)
    cluster.wait_converged(resource, name)


def logged(caplog, text):
    return wait_until(lambda: next((m for m in caplog.messages if text in m), None), f"{text!r} in the log")


def report_of(cluster, resource="widgets", name="w"):
    """What `hookop status` would say, with related objects fetched."""
    inspector = Inspector(cluster._client, Identity(), cluster._resolve(resource))
    return cluster._background.run(inspector.get(cluster.namespace, name))


def reasons(report):
    return {each.id: each.due_because for each in report.handlers if each.due_because}


def wait_for_reason(cluster, handler, text, resource="widgets", name="w"):
    def found():
        return reasons(report_of(cluster, resource, name))

    wait_until(lambda: found().get(handler) == text, lambda: f"{handler}: {text}, having {found()}")
