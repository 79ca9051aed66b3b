"""Pausing as `kubectl annotate` does."""

from hookop.testing import wait_until

PAUSED = "hookop.dev/paused"


def pause(cluster, name="w", resource="widgets", text="true"):
    return cluster.patch(resource, name, metadata={"annotations": {PAUSED: text}})


def unpause(cluster, name="w", resource="widgets"):
    return pause(cluster, name, resource, None)


def pause_until_seen(cluster, caplog):
    """Needs `info_logs`."""
    caplog.clear()
    pause(cluster)
    wait_until(lambda: "Paused: no reason was given" in caplog.messages, "the operator to see the pause")
