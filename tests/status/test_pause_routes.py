"""Pausing over REST, and what the metrics and the log say of it."""

import time
from concurrent.futures import ThreadPoolExecutor

from hookop.testing import wait_until
from tests.support.accounts import rule, token_for
from tests.support.objects import annotations, logged
from tests.support.pausing import PAUSED, pause, unpause
from tests.support.rest import listed, metric, names, wait_state


def test_it_takes_patch_uses_the_operators_prefix_and_ends_a_wait(
    cluster, registry, run_operator, connect, editor, provision, widgets
):
    operator = run_operator(registry, name="acme")
    http, reader = connect(operator, editor), connect(operator, token_for(cluster, "reader", [rule("widgets", "get")]))
    cluster.create("widgets", "w", spec={"retry": "full"}, metadata={"annotations": {PAUSED: "another operator's"}})
    for action in ("pause", "unpause"):
        assert connect(operator).post(f"{widgets}/w/{action}").status_code == 401
        assert [reader.post(f"{widgets}/{name}/{action}").status_code for name in ("w", "none")] == [403, 403]
        assert http.post(f"{widgets}/none/{action}").status_code == 404
    for wrong in ({"reason": "x" * 501}, {"reason": 1}, {"by": "someone else"}):
        assert http.post(f"{widgets}/w/pause", json=wrong).status_code == 422
    wait_until(lambda: http.get(f"{widgets}/w").json()["state"] == "retrying", "the handler to fail")

    said = f"by system:serviceaccount:{cluster.namespace}:editor: false"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(reader.get, f"{widgets}/w", params={"wait": 300})
        assert http.post(f"{widgets}/w/pause", json={"reason": "false"}).status_code == 202
        report = waiting.result().json()
    assert (report["state"], report["converged"], report["error"]) == ("paused", False, said)
    assert annotations(cluster.get("widgets", "w"))[f"acme.{PAUSED}"] == said
    assert names(listed(http, state="paused")) == ["w"]

    assert http.post(f"{widgets}/w/unpause").json()["state"] == "retrying"
    assert [key for key in annotations(cluster.get("widgets", "w")) if key.endswith("paused")] == [PAUSED]


def test_a_pause_is_counted_and_logged_in_one_line_and_is_no_lag(
    cluster, registry, run_operator, connect, provision, caplog, info_logs
):
    http = connect(run_operator(registry))
    cluster.create("widgets", "w", spec={"retry": "full"})
    wait_state(cluster, "w", "retrying")
    pause(cluster, text="two\nlines " + "x" * 100_000)
    assert len(logged(caplog, "Paused: two lines xxx")) < 1100
    wait_until(lambda: metric(http, "hookop_objects", state="paused") == 1, "the pause to be counted")
    assert metric(http, "hookop_objects_behind") == metric(http, "hookop_oldest_behind_seconds") == 0

    ended = time.time()
    unpause(cluster)
    wait_until(lambda: metric(http, "hookop_objects_behind") == 1, "the failure to be counted again")
    assert metric(http, "hookop_oldest_behind_seconds") <= time.time() - ended
