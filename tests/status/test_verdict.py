"""No reader says "converged" while a sync handler is owed, and each says what it could not check."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

import hookop
from hookop.children.apply import ChildWriter
from hookop.cli import app
from hookop.kube.client import MERGE_PATCH, Client
from hookop.testing import wait_until
from tests.support.accounts import rule, token_for
from tests.support.children import config_map, from_spec, values
from tests.support.crds import ANYTHING, crd
from tests.support.rest import listed, metric

SYNC = "hookop.dev/sync"
A, B = "QQ==", "Qg=="


@pytest.fixture
def cli(cluster):
    def run(*arguments, kubeconfig=cluster.kubeconfig):
        words = [*map(str, arguments), "--kubeconfig", str(kubeconfig), "-n", cluster.namespace]
        return CliRunner().invoke(app, words, catch_exceptions=False)

    return run


@pytest.fixture
def state(cli):
    return lambda name="widgets/w": json.loads(cli("status", name, "-o", "json").stdout)["state"]


@pytest.fixture
def copy(calls, gate):
    """Copies the Secret that the spec names into a child. It stays at the gate while that holds B."""

    @hookop.on.sync("widgets", id="copy", children=["configmaps"], related={"secrets": lambda spec: spec["secret"]})
    async def handler(name, related):
        found = [each["data"]["k"] for each in related["secrets"].values()]
        calls.add("copy", found=found)
        if found == [B]:
            await gate.hold()
        return [config_map(name, value=",".join(found))]


def secret(cluster, value, name="s", **metadata):
    cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, **metadata}, "data": {"k": value}})


def converged_copy(cluster, name="w"):
    secret(cluster, A)
    cluster.create("widgets", name, spec={"secret": "s"})
    return cluster.wait_converged("widgets", name)


def stored(cluster, name="w", resource="widgets"):
    return json.loads(cluster.get(resource, name)["metadata"]["annotations"][SYNC])


def store(cluster, resource, annotations, name="w"):
    """As the operator would."""
    texts = {key: json.dumps(value, sort_keys=True, separators=(",", ":")) for key, value in annotations.items()}
    patch, query = {"metadata": {"annotations": texts}}, {"fieldManager": "hookop-default"}
    cluster.request("PATCH", cluster.url(resource, name), patch, query=query, content_type=MERGE_PATCH)


def with_condition():
    settings = hookop.OperatorSettings()
    settings.persistence.condition = True
    return settings


def reason(cluster, name="w"):
    conditions = cluster.get("widgets", name).get("status", {}).get("conditions", [{}])
    return conditions[0].get("reason", "").lower()


def test_every_reader_says_behind_while_a_sync_handler_works_on_a_related_change(
    cluster, registry, run_operator, connect, editor, widgets, cli, copy, gate
):
    http = connect(run_operator(registry, settings=with_condition()), editor)
    converged_copy(cluster)
    wait_until(lambda: reason(cluster) == "converged")
    secret(cluster, B)
    assert cli("wait", "widgets/w", "--timeout", "0").exit_code == 3
    assert cli("wait", "widgets", "--all", "--timeout", "0").exit_code == 3
    shown = http.get(f"{widgets}/w").json()
    assert shown["state"] == listed(http)[0]["state"] == "behind"
    assert shown["handlers"][0]["dueBecause"] == "a related object has changed"
    with pytest.raises(TimeoutError, match="it is behind"):
        cluster.wait_converged("widgets", "w", timeout=0)
    gate.wait_reached()
    assert reason(cluster) == "behind" and metric(http, "hookop_objects", state="behind") == 1

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(lambda: (http.get(f"{widgets}/w?wait=60").json()["state"], values(cluster)))
        gate.open()
        assert waiting.result() == ("converged", {"w": B})
    wait_until(lambda: reason(cluster) == "converged" and metric(http, "hookop_objects_behind") == 0)


def test_wait_ends_when_a_related_change_is_undone_while_the_operator_is_down(
    cluster, registry, run_operator, cli, state, copy, monkeypatch
):
    operator = run_operator(registry)
    converged_copy(cluster)
    operator.stop()
    secret(cluster, B)
    assert state() == "behind"
    reads, find = [], Client.find
    monkeypatch.setattr(Client, "find", lambda self, path: reads.append(path) or find(self, path))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cli, "wait", "widgets/w")
        wait_until(lambda: len(reads) > 2, "the command to wait")
        secret(cluster, A)
        assert (waiting.result().exit_code, waiting.result().stderr) == (0, "")
    cluster.delete("secrets", "s")
    assert state() == "behind"


def test_a_failure_is_not_final_once_a_related_object_has_changed(cluster, registry, run_operator, state):
    @hookop.on.sync("widgets", related={"secrets": lambda: {"labelSelector": {"matchLabels": {"a": "b"}}}})
    def need(related):
        if not related["secrets"]:
            raise hookop.PermanentError("no Secret")

    cluster.create("widgets", "w")
    run_operator(registry).stop()
    secret(cluster, A, "other")
    assert state() == "failed"
    secret(cluster, A, labels={"a": "b"})
    assert state() == "behind"


def test_a_reader_sees_only_the_related_objects_that_the_operator_does(cluster, registry, run_operator, state):
    settings = hookop.OperatorSettings()
    settings.watching.label_selectors = {"secrets": "seen"}
    hookop.on.sync("widgets", id="all", related={"secrets": lambda: {"namespace": None}})(lambda: None)
    secret(cluster, A, labels={"seen": "yes"})
    cluster.create("widgets", "w")
    run_operator(registry, settings=settings).stop()
    secret(cluster, A, "unlabelled")
    secret(cluster, A, cluster.namespace, namespace="default", labels={"seen": "yes"})
    assert state() == "converged"
    cluster.delete("secrets", cluster.namespace, namespace="default")
    secret(cluster, B, labels={"seen": "yes"})
    assert state() == "behind"


def test_a_secrets_digest_cannot_be_worked_out_from_its_content(cluster, registry, run_operator, copy):
    run_operator(registry)
    converged_copy(cluster)
    [before] = stored(cluster)["related"]
    cluster.delete("secrets", "s")
    secret(cluster, A)
    cluster.wait_converged("widgets", "w")
    [after] = stored(cluster)["related"]
    assert before["names"] == after["names"] and before["digest"] != after["digest"]


def test_a_reader_that_may_not_read_the_others_is_told_what_was_not_checked(
    cluster, control_plane, tmp_path, registry, run_operator, editor, cli, copy
):
    operator = run_operator(registry)
    converged_copy(cluster)
    operator.stop()
    secret(cluster, B)
    blind = control_plane.write_kubeconfig(tmp_path / "blind", {"token": editor})
    waited = cli("wait", "widgets/w", kubeconfig=blind)
    assert waited.exit_code == 0 and "Related secrets were not checked: this reader may not list" in waited.stderr
    assert "Child configmaps were not checked" in cli("status", "widgets", kubeconfig=blind).stdout
    token = token_for(cluster, "getter", [rule("widgets", "get"), rule("secrets", "get", "")])
    getter = control_plane.write_kubeconfig(tmp_path / "getter", {"token": token})
    assert cli("wait", "widgets/w", "--timeout", "0", kubeconfig=getter).exit_code == 3


def test_rest_fetches_no_pick_that_a_parents_editor_could_learn_from(
    cluster, registry, run_operator, connect, editor, widgets, copy, gate, calls
):
    http = connect(run_operator(registry, namespaces=[cluster.namespace, "default"]), editor)
    converged_copy(cluster)
    real = stored(cluster)
    secret(cluster, B)
    gate.wait_reached()  # so that the operator does not put the annotation right
    [pick] = real["related"]
    for edit, why in (
        ({"resource": "serviceaccounts", "kind": "ServiceAccount"}, "this operator does not read them"),
        ({"namespace": "kube-system"}, "this operator does not read them"),
        ({"namespace": None}, "this operator does not read them"),
        ({"namespace": "default"}, "this reader may not list them"),
    ):
        store(cluster, "widgets", {SYNC: real | {"related": [pick | edit]}})
        [note] = http.get(f"{widgets}/w").json()["unchecked"]
        assert why in note
    gate.open()


def test_a_list_shares_its_reads_and_wait_checks_what_a_list_has_not(
    cluster, registry, run_operator, cli, copy, monkeypatch
):
    for number in range(30):
        secret(cluster, A, f"s{number}")
        cluster.create("widgets", f"w{number}", spec={"secret": f"s{number}"})
    operator = run_operator(registry)
    assert cli("wait", "widgets", "--all").exit_code == 0
    operator.stop()
    secret(cluster, B, "s28")
    cluster.delete("configmaps", "w29")
    reads, get_bytes = [], Client.get_bytes
    monkeypatch.setattr(Client, "get_bytes", lambda self, url, *rest: reads.append(url) or get_bytes(self, url, *rest))
    items = json.loads(cli("status", "widgets", "-o", "json").stdout)["items"]
    assert [each["name"] for each in items if each["unchecked"] or not each["converged"]] == ["w28", "w29"]
    assert len(reads) < 20

    monkeypatch.setattr("hookop.status.fetcher._MAX_REQUESTS", 4)
    assert "ask for the object by name" in cli("status", "widgets").stdout
    waited = cli("wait", "widgets", "--all", "--timeout", "0")
    assert waited.exit_code == 3 and waited.stdout.count("converged") == 28 and "Note" not in waited.stderr


def test_a_heartbeat_costs_a_few_writes_and_is_checked_again_once_it_stops(
    cluster, registry, run_operator, cli, copy, audit, monkeypatch
):
    run_operator(registry)
    converged_copy(cluster)
    before = len(audit.writes("widgets"))
    for beat in range(25):
        secret(cluster, A, annotations={"beat": str(beat)})
        cluster.wait_converged("widgets", "w")
    assert len(audit.writes("widgets")) - before == 11
    assert "they change too often" in cli("wait", "widgets/w").stderr

    monkeypatch.setattr("hookop.core.churn.QUIET_SECONDS", 0.2)
    secret(cluster, A, annotations={"beat": "last"})
    wait_until(lambda: cli("wait", "widgets/w").stderr == "", "the digest to be recorded again")


def test_parents_that_are_related_to_each_other_come_to_rest(cluster, registry, run_operator, audit):
    hookop.on.sync("widgets", id="peers", related={"widgets": lambda namespace: {"namespace": namespace}})(
        lambda status, related: None
    )
    for name in "abc":
        cluster.create("widgets", name, spec={})
    operator = run_operator(registry, settings=with_condition())
    cluster.patch("widgets", "a", spec={"size": 2})
    for name in "abc":
        cluster.wait_converged("widgets", name)
    wait_until(lambda: {reason(cluster, name) for name in "abc"} == {"converged"})
    operator.stop()
    writes = audit.writes("widgets")
    run_operator(registry, settings=with_condition()).stop()
    assert audit.writes("widgets") == writes and writes.count("patch") <= 6
    assert all(stored(cluster, name)["related"][0]["digest"] != "-" for name in "abc")


@pytest.mark.parametrize("reader", ["handler", "filter"])
def test_a_change_of_status_is_owed_to_whatever_reads_it(cluster, registry, run_operator, state, provision, reader):
    if reader == "handler":
        hookop.on.sync("widgets", id="s", children=["configmaps"])(lambda status: from_spec(status))
    else:
        ready = {"when": lambda status: "maps" in status}
        hookop.on.sync("widgets", id="s", children=["configmaps"], **ready)(lambda: [config_map("a", value="1")])
    cluster.create("widgets", "w", spec={})
    run_operator(registry).stop()
    assert state() == "converged"
    cluster.patch("widgets", "w", subresource="status", status={"maps": {"a": "1"}})
    assert state() == "behind"
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"a": "1"}


def test_an_edit_that_brings_a_sync_handler_in_is_owed_to_it(cluster, registry, run_operator, state):
    hookop.on.create("widgets", id="once")(lambda: None)
    hookop.on.sync("widgets", id="s", labels={"synced": "yes"})(lambda: None)
    cluster.create("widgets", "w", spec={})
    run_operator(registry).stop()
    assert state() == "converged"
    cluster.patch("widgets", "w", metadata={"labels": {"synced": "yes"}})
    assert state() == "behind"


@pytest.mark.parametrize("count", [1, 12])
def test_a_child_that_awaits_repair_is_behind_and_its_repair_costs_the_parent_no_write(
    cluster, registry, run_operator, state, audit, count
):
    hookop.on.sync("widgets", children=["configmaps"])(from_spec)
    maps = {f"m{number}": "1" for number in range(count)}
    cluster.create("widgets", "w", spec={"maps": maps})
    run_operator(registry).stop()
    cluster.patch("configmaps", "m0", data={"anothers": "key"})
    assert state() == "converged"
    for harm in (lambda: cluster.patch("configmaps", "m0", data={"value": "2"}), lambda: cluster.delete("cm", "m0")):
        harm()
        assert state() == "behind"
        run_operator(registry).stop()
        assert (state(), values(cluster)) == ("converged", maps)
    assert audit.writes("widgets") == ["patch"]


def test_a_stamped_change_costs_one_annotation_whatever_is_recorded(cluster, registry, run_operator, audit):
    @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": lambda: "s"})
    def everything(spec, status, children, related, patch):
        patch.status["maps"] = spec["maps"]
        return from_spec(spec)

    operator = run_operator(registry)
    cluster.create("widgets", "w", spec={"maps": {"a": "1"}})
    cluster.wait_converged("widgets", "w")
    before = len(audit.writes("widgets"))
    cluster.patch("widgets", "w", spec={"maps": {"a": "2", "b": "2"}})
    cluster.wait_converged("widgets", "w")
    operator.stop()
    assert audit.writes("widgets")[before:] == ["patch status", "patch"]


@pytest.mark.parametrize("what", ["spec", "related"])
def test_undoing_an_unstamped_change_does_not_hide_children_that_are_half_written(
    cluster, registry, run_operator, state, gate, monkeypatch, what
):
    @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": lambda: "s"})
    def maps(spec, related):
        changed = B in (spec["k"], related["secrets"]["s"]["data"]["k"])
        return [config_map("a"), *([config_map("extra")] if changed else [])]

    def change(value):
        cluster.patch("widgets", "w", spec={"k": value}) if what == "spec" else secret(cluster, value)

    async def write_and_hang(*arguments, write=ChildWriter.write):
        await write(*arguments)
        if arguments[0].wrote:
            await gate.hold()

    secret(cluster, A)
    cluster.create("widgets", "w", spec={"k": A})
    run_operator(registry, webhook=False)
    monkeypatch.setattr(ChildWriter, "write", write_and_hang)
    change(B)
    gate.wait_reached()
    change(A)
    assert (state(), list(values(cluster))) == ("behind", ["a", "extra"])
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert list(values(cluster)) == ["a"]


def test_a_slow_handler_stays_behind_when_its_change_is_undone(
    cluster, registry, run_operator, state, copy, gate, monkeypatch
):
    run_operator(registry)
    before = converged_copy(cluster)
    monkeypatch.setattr("hookop.children.middleware._PATIENCE", 0.05)
    secret(cluster, B)
    wait_until(lambda: cluster.get("widgets", "w") != before, "the run to be marked", timeout=10)
    secret(cluster, A)
    assert state() == "behind"
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"w": A}


def test_the_operator_counts_a_sync_handler_that_the_annotation_does_not_name(
    cluster, registry, run_operator, connect, editor, widgets, provision, gate
):
    cluster.create("widgets", "w", spec={})
    run_operator(registry).stop()
    hookop.on.sync("widgets", id="added")(gate.hold)
    hookop.on.sync("widgets", id="elsewhere", labels={"a": "b"})(lambda: None)
    hookop.on.sync("widgets", id="maybe", when=lambda: False)(lambda: None)
    operator = run_operator(registry, wait=False, settings=with_condition())
    gate.wait_reached()
    http = connect(operator, editor)
    shown = http.get(f"{widgets}/w").json()
    assert {each["id"]: each["state"] for each in shown["handlers"]} == {"provision": "succeeded", "added": "pending"}
    assert (shown["state"], shown["unchecked"]) == ("behind", ["Whether maybe matches the object was not checked."])
    assert metric(http, "hookop_objects", state="behind") == 1
    gate.open()
    shown = http.get(f"{widgets}/w?wait=60").json()
    assert (shown["state"], shown["unchecked"]) == ("converged", [])


def test_all_readers_agree(cluster, registry, run_operator, connect, editor, widgets, cli, provision, copy, gate):
    secret(cluster, A)
    secret(cluster, A, "changing")
    specs = {
        "fine": {"secret": "s"},
        "failed": {"secret": "s", "fail": "no"},
        "retrying": {"secret": "s", "retry": "later"},
        "related": {"secret": "changing"},
        "upgraded": {"secret": "s"},
    }
    for name, spec in specs.items():
        cluster.create("widgets", name, spec=spec, metadata={"labels": {"is": name}})
    run_operator(registry).stop()
    hookop.on.sync("widgets", id="added", labels={"is": "upgraded"})(gate.hold)
    secret(cluster, B, "changing")
    http = connect(run_operator(registry, wait=False, settings=with_condition()), editor)
    wanted = {
        "fine": "converged",
        "failed": "failed",
        "retrying": "retrying",
        "related": "behind",
        "upgraded": "behind",
    }
    counts = {state: [*wanted.values()].count(state) for state in wanted.values()}

    def converges(name):
        try:
            return bool(cluster.wait_converged("widgets", name, timeout=0))
        except TimeoutError:
            return False

    wait_until(lambda: {name: reason(cluster, name) for name in specs} == wanted, "the conditions", timeout=20)
    assert {state: metric(http, "hookop_objects", state=state) for state in counts} == counts
    assert {each["name"]: each["state"] for each in listed(http)} == wanted  # which is what the page draws
    assert {name: http.get(f"{widgets}/{name}").json()["state"] for name in specs} == wanted
    # Only the operator knows its handlers: the others learn of a new one from its first write.
    wait_until(lambda: not converges("upgraded"), "the new handler to be marked", timeout=20)
    items = json.loads(cli("status", "widgets", "-o", "json").stdout)["items"]
    assert {each["name"]: each["state"] for each in items} == wanted
    assert [name for name in specs if cli("wait", "widgets", name, "--timeout", "0").exit_code == 0] == ["fine"]
    assert [name for name in specs if converges(name)] == ["fine"]
    gate.open()


@pytest.fixture
def gizmos(cluster):
    """The preferred v2 lacks `spec.old`."""
    definition = crd("Gizmo", group="versions.example")
    [v1] = definition["spec"]["versions"]
    spec = {"type": "object", "properties": {"size": {"type": "integer"}}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": ANYTHING}}}
    definition["spec"]["versions"].append(v1 | {"name": "v2", "storage": False, "schema": schema})
    cluster.apply(definition)
    return "gizmos.v1.versions.example"


@pytest.mark.parametrize("kind", ["update", "sync"])
def test_every_reader_looks_at_the_version_that_the_operator_uses(
    cluster, registry, run_operator, cli, state, gizmos, audit, kind
):
    getattr(hookop.on, kind)(gizmos, id="h")(lambda: None)
    cluster.create(gizmos, "w", spec={"size": 1, "old": 1})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cli, "wait", "gizmos/w", "--timeout", "10s")
        operator = run_operator(registry, webhook=False)
        assert (waiting.result().exit_code, waiting.result().stderr) == (0, "")
    assert cli("trigger", "gizmos", "--all", "--wait", "--timeout", "10s").exit_code == 0
    assert cluster.wait_converged("gizmos", "w", timeout=10)["spec"] == {"size": 1}
    assert cluster.get(gizmos, "w")["spec"] == {"size": 1, "old": 1}
    operator.stop()

    # As an earlier release stored it.
    key = SYNC if kind == "sync" else "hookop.dev/progress"
    record = json.loads(cluster.get(gizmos, "w")["metadata"]["annotations"][key])
    assert record.pop("apiVersion") == "versions.example/v1"
    store(cluster, gizmos, {key: record})
    writes = audit.writes("gizmos")
    run_operator(registry, webhook=False).stop()
    assert state("gizmos/w") == "converged" and "converged" in cli("status", "gizmos").stdout
    assert audit.writes("gizmos") == writes
    cluster.patch(gizmos, "w", spec={"old": 2})
    assert state("gizmos/w") == "behind"


def test_a_handler_that_reads_its_children_is_behind_until_it_has_seen_them(
    cluster, registry, run_operator, gate, state
):
    @hookop.on.sync("widgets", children=["configmaps"])
    async def in_stages(children):
        if "a" not in children["configmaps"]:
            return [config_map("a")]
        await gate.hold()
        return [config_map("a"), config_map("b")]

    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    gate.wait_reached()
    assert state() == "behind"
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert cluster.get("configmaps", "b")


def test_a_new_owner_is_owed_to_a_sync_handler_on_that_field(cluster, registry, run_operator, state):
    hookop.on.create("widgets", id="once")(lambda: None)
    hookop.on.sync("widgets", id="s", field="metadata.ownerReferences")(lambda: None)
    cluster.create("widgets", "w", spec={})
    run_operator(registry).stop()
    assert state() == "converged"
    owner = cluster.create("gadgets", "g")
    reference = {"apiVersion": owner["apiVersion"], "kind": "Gadget", "name": "g", "uid": owner["metadata"]["uid"]}
    cluster.patch("widgets", "w", metadata={"ownerReferences": [reference]})
    assert state() == "behind"
