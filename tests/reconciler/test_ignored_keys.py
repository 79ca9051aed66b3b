"""Labels and annotations that a handler names as no change."""

import pytest

import hookop
from tests.support.objects import pass_a_marker


def test_a_change_to_an_ignored_key_runs_nothing_and_costs_no_write(
    cluster, registry, run_operator, calls, audit, webhook
):
    @hookop.on.create("widgets", id="h")
    @hookop.on.update("widgets", id="h", ignore_annotations=["monitor.example.com/*"], ignore_labels="heartbeat")
    def handler(name, new, diff):
        calls.add(name, new=new, changed=[item.field for item in diff])

    run_operator(registry, webhook=webhook)
    cluster.create("widgets", "w", spec={"size": 1}, metadata={"labels": {"heartbeat": "0"}})
    cluster.wait_converged("widgets", "w")
    writes = audit.writes("widgets", "w")
    for tick in "123":
        cluster.patch(
            "widgets", "w", metadata={"labels": {"heartbeat": tick}, "annotations": {"monitor.example.com/at": tick}}
        )
        cluster.wait_converged("widgets", "w", timeout=0)
    pass_a_marker(cluster)
    assert (len(calls.of("w")), audit.writes("widgets", "w")) == (1, writes)

    cluster.patch("widgets", "w", metadata={"labels": {"heartbeats": "x"}})
    cluster.wait_converged("widgets", "w")
    assert calls.of("w")[1].new == {"spec": {"size": 1}, "metadata": {"labels": {"heartbeats": "x"}}}
    assert calls.of("w")[1].changed == [("metadata",)]


def test_it_still_runs_after_an_edit_that_was_reverted_and_its_secrets_stay_hidden(
    cluster, registry, run_operator, calls, gate
):
    @hookop.on.update("widgets", id="h", ignore_labels=["heartbeat"])
    async def handler(spec):
        calls.add("h", size=spec["size"])
        hookop.register(lambda new: calls.add("sub", new=new), id="sub", field="spec.size")
        await gate.hold()

    settings = hookop.OperatorSettings()
    settings.persistence.redact = ["spec.password"]
    run_operator(registry, settings=settings)
    cluster.create("widgets", "w", spec={"size": 1, "password": "correct-horse"})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"size": 2})
    gate.wait_reached()
    cluster.patch("widgets", "w", spec={"size": 1})
    gate.open()
    assert "correct-horse" not in str(cluster.wait_converged("widgets", "w")["metadata"])
    assert ([call.size for call in calls.of("h")], [call.new for call in calls.of("sub")]) == ([2, 1], [2, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ignore_labels": ["*.example.com/a"]}, "give a key, or the start of one"),
        ({"ignore_annotations": [7]}, "7 cannot be ignored"),
        ({"ignore_labels": ["a"], "field": "spec"}, "but not both"),
    ],
)
def test_what_cannot_be_ignored_is_refused(options, message):
    with pytest.raises(hookop.OperatorError, match=message):
        hookop.on.update("widgets", **options)(lambda: None)
