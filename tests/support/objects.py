"""Reading what an operator has stored."""

from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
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
