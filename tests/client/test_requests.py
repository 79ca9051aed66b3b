"""What `client` does, and which functions get it."""

import asyncio
import base64
import functools
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from kubernetes_asyncio import watch
from kubernetes_asyncio.client import ApiException, AuthenticationV1Api, CoreV1Api

import hookop
from hookop.testing import ApiError, wait_until
from tests.support import crds
from tests.support.accounts import rule, token_for
from tests.support.objects import SEQ, annotations, logged, wait_for_state


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def managers(body):
    return {each["manager"] for each in body["metadata"]["managedFields"]}


@pytest.fixture
def lend(cluster, registry, run_operator, calls):
    """Starts an operator, and returns it with the client of a handler of the widget `w`."""

    def start(run=run_operator, **options):
        hookop.on.create("widgets", id="lend")(lambda client: calls.add("lend", client=client))
        cluster.create("widgets", "w", spec={})
        operator = run(registry, **({"webhook": False} | options))
        return operator, calls.wait_for("lend").client

    return start


def test_each_method_works_on_dicts_in_the_objects_namespace(cluster, lend):
    _, client = lend()
    assert isinstance(client, hookop.Client)
    assert client.get("configmaps", "a") is None
    assert client.create(config_map("a", x="1")) == client.get("cm", "a") == cluster.get("configmaps", "a")
    with pytest.raises(hookop.ApiError) as refusal:
        client.create(config_map("a"))
    assert (refusal.value.code, refusal.value.reason) == (409, "AlreadyExists")

    client.apply(config_map("b", x="1", y="1"))
    assert client.apply(config_map("b", x="2"))["data"] == {"x": "2"}
    assert client.apply(config_map("b", z="3"), field_manager="second")["data"] == {"x": "2", "z": "3"}
    with pytest.raises(hookop.ApiError, match="409"):
        client.apply(config_map("b", z="4"), force=False)
    assert client.apply(config_map("b", z="4"))["data"] == {"z": "4"}

    client.patch("configmaps", "a", {"metadata": {"labels": {"tier": "gold"}}})
    assert client.patch("configmaps", "a", [{"op": "add", "path": "/data/y", "value": "2"}])["data"]["y"] == "2"
    client.patch("widgets", "w", {"spec": {"replicas": 1}})
    client.patch(hookop.Resource("test.example", "v1", "widgets"), "w", {"spec": {"replicas": 3}}, subresource="scale")
    assert client.get("widgets.test.example", "w", subresource="scale")["spec"] == {"replicas": 3}
    with pytest.raises(hookop.ApiError):
        client.get("widgets", "w", subresource="scales")

    def names(*arguments, **options):
        return [each["metadata"]["name"] for each in client.list(*arguments, **options)]

    assert [each["kind"] for each in client.list("configmaps")] == ["ConfigMap"] * 2
    assert names("configmaps", labels={"tier": "gold"}) == ["a"]
    assert names("configmaps", labels="!tier") == names("configmaps", fields={"metadata.name": "b"}) == ["b"]
    assert (names("services"), names("services", "default")) == ([], ["kubernetes"])
    assert "kubernetes" in names("services", all_namespaces=True)
    assert client.get("namespaces", cluster.namespace)["kind"] == "Namespace"

    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "c"}]}}
    client.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": {"template": pod}})
    assert [client.delete("jobs.batch", "j"), client.delete("jobs.batch", "j")] == [True, False]  # no orphans
    with pytest.raises(ApiError, match="404"):
        cluster.delete("jobs.batch", "j")

    for wrong in (
        lambda: client.delete("configmaps", ""),
        lambda: client.delete("configmaps", None),
        lambda: client.get("configmaps", ".."),
        lambda: client.get("configmaps", "a", f"default/../{cluster.namespace}"),
        lambda: client.apply(config_map("a"), field_manager="hookop-default"),
        lambda: client.create({"metadata": {"name": "c"}}),
    ):
        with pytest.raises(ValueError, match=r"not the name|bookkeeping|needs an apiVersion"):
            wrong()
    assert names("configmaps") == ["a", "b"]
    with pytest.raises(RuntimeError, match="async def"):
        _ = client.api


def test_a_kind_is_found_once_it_is_served_and_its_going_is_no_absent_object(cluster, lend):
    _, client = lend()
    definition = crds.crd("Comet", group=f"{cluster.namespace}.example")
    word = definition["metadata"]["name"]
    with pytest.raises(LookupError, match=f"serves no {word}"):
        client.get(word, "c")
    cluster.apply(definition)
    assert client.get(word, "c") is None
    cluster.delete("customresourcedefinitions", word)

    def noticed():
        try:
            client.get(word, "c")
        except (hookop.ApiError, LookupError) as error:
            return isinstance(error, LookupError)

    wait_until(noticed)
    assert cluster.get(word, "c") is None


@pytest.mark.parametrize("split", [False, True], ids=["run", "serve"])
def test_every_kind_of_handler_can_use_it_plain_or_async(cluster, registry, run_operator, services, split):
    def makers(label):
        def plain(client: hookop.Client):
            assert client.apply(config_map(f"plain-{label}"), cluster.namespace)["kind"] == "ConfigMap"

        async def awaiting(client: hookop.AsyncClient):
            assert isinstance(client, hookop.AsyncClient)
            assert (await client.apply(config_map(f"async-{label}"), cluster.namespace))["kind"] == "ConfigMap"

        return {f"plain-{label}": plain, f"async-{label}": awaiting}

    on_objects = ["create", "sync", "validate", "mutate", *([] if split else ["timer", "daemon", "event", "index"])]
    for kind in (*on_objects, "ready", "cleanup"):
        for name, fn in makers(kind).items():
            options = {"timer": {"interval": 600}, "sync": {"children": ["secrets"]}}.get(kind, {})
            getattr(hookop.on, kind)(*["widgets"] * (kind in on_objects), id=name, **options)(fn)

    @hookop.on.create("widgets")
    async def parent(client):
        def closure():  # it runs in a thread, with its async parent's client
            client.create(config_map("plain-closure"))

        await hookop.execute(fns={**makers("sub"), "closure": closure})

    @hookop.on.create("widgets")
    def own_loop(client):
        async def work():
            await client.create(config_map("async-closure"))

        asyncio.run(work())

    if split:
        operator = services.serve(registry)
        services.watch()
        operator.wait_ready()
    else:
        operator = run_operator(registry)
    cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")

    def made():
        return {each["metadata"]["name"] for each in cluster.list("configmaps")}

    expected = {name for label in (*on_objects, "ready", "sub", "closure") for name in makers(label)}
    wait_until(lambda: made() == expected, lambda: f"{expected ^ made()}")
    operator.stop()
    assert made() - expected == {"plain-cleanup", "async-cleanup"}


def test_its_writes_are_stamped_and_handled_and_those_of_a_dry_run_are_dry(cluster, lend, calls):
    hookop.on.update("widgets", id="update")(lambda spec: calls.add("update", size=spec["size"]))

    @hookop.on.validate("gadgets", side_effects=True)
    async def reserve(client, name):
        core = CoreV1Api(client.api)
        await client.create(config_map(name))
        await client.delete("configmaps", "one")
        await core.create_namespaced_config_map(cluster.namespace, config_map(f"{name}-api", x="1"))
        await core.delete_namespaced_config_map("two", cluster.namespace, body={"gracePeriodSeconds": 0})

    _, client = lend(webhook=True)
    cluster.wait_converged("widgets", "w")
    first, second = (client.patch("widgets", "w", {"spec": {"size": size}}) for size in (1, 2))
    assert annotations(first)[SEQ] != annotations(second)[SEQ]
    assert "hookop-default.client" in managers(cluster.wait_converged("widgets", "w"))
    assert calls.of("update")[-1].size == 2

    cluster.apply(config_map("one"), config_map("two"))
    gadget = {"apiVersion": "test.example/v1", "kind": "Gadget", "metadata": {"name": "g"}}
    for query, left in (({"dryRun": "All"}, ["one", "two"]), (None, ["g", "g-api"])):
        cluster.request("POST", cluster.url("gadgets"), gadget, query=query)
        assert [each["metadata"]["name"] for each in cluster.list("configmaps")] == left
    assert managers(cluster.get("configmaps", "g-api")) == {"hookop-default.client"}


def test_past_its_deadline_a_leader_reads_and_does_not_write(cluster, replica, lend, gate, calls):
    @hookop.on.create("gadgets")
    async def late(client, namespace):
        await gate.hold()
        for write in (
            client.create(config_map("a")),
            CoreV1Api(client.api).create_namespaced_config_map(namespace, config_map("b")),
        ):
            try:
                await write
            except hookop.KubeError as error:
                calls.add("refused", why=str(error))

    operator, client = lend(replica, lease_duration=600)
    cluster.create("gadgets", "g", spec={})
    gate.wait_reached()
    operator._manager._tenure.extend(0)
    gate.open()
    calls.wait_for("refused", 2)
    assert all("Lease has run out" in call.why for call in calls.of("refused"))
    assert client.list("configmaps") == []
    operator._manager._tenure.extend(1e12)


def test_a_thread_that_outlasts_the_operator_is_not_left_waiting(cluster, lend):
    with ThreadPoolExecutor() as threads:
        operator, client = lend()
        cluster.wait_converged("widgets", "w")
        held = []

        async def never_answered(*arguments, **options):
            held.append(arguments)
            await asyncio.Event().wait()

        operator._manager.process.client.send = never_answered
        waiting = threads.submit(client.get, "configmaps", "a")
        wait_until(lambda: held)
        operator._background.loop.call_soon_threadsafe(operator._stop.set)  # its loop goes on, as an embedder's may
        try:
            assert "stopped before the answer" in str(waiting.exception(20))
        finally:
            operator.stop()
    with pytest.raises(hookop.KubeError, match="has stopped"):
        client.create(config_map("a"))


def test_api_is_the_librarys_client_and_follows_a_new_login(cluster, control_plane, registry, run_operator, calls):
    rules = [rule("widgets widgets/status", "*"), rule("configmaps events", "*", "")]
    tokens = [token_for(cluster, "first", rules)]

    @hookop.on.login()
    def login():
        now = datetime.now(UTC)
        return hookop.ConnectionInfo(server=control_plane.url, insecure=True, token=tokens[-1], expiration=now)

    @hookop.on.create("widgets", id="use")
    async def use(client, namespace):
        async with client.api as api:  # closing it closes nothing of the operator's
            core = CoreV1Api(api)
        await client.apply(config_map("a", x="1"))
        assert (await core.read_namespaced_config_map("a", namespace)).data == {"x": "1"}
        with pytest.raises(ApiException) as refusal:
            await core.list_namespaced_pod(namespace)
        assert refusal.value.status == 403 and r"hookop.needs(\"pods\", \"list\")" in refusal.value.body
        async with watch.Watch().stream(core.list_namespaced_config_map, namespace) as events:
            assert (await anext(events))["object"].metadata.name == "a"
        calls.add("used")
        while True:
            review = await AuthenticationV1Api(api).create_self_subject_review({"kind": "SelfSubjectReview"})
            if review.status.user_info.username.endswith(":second"):
                return "renewed"
            await asyncio.sleep(0.1)

    run_operator(registry, webhook=False)
    cluster.create("widgets", "w", spec={})
    calls.wait_for("used")
    tokens.append(token_for(cluster, "second", rules))
    assert cluster.wait_converged("widgets", "w")["status"] == {"use": "renewed"}


def test_the_library_is_loaded_only_for_api(cluster, spawn, tmp_path):
    (file := tmp_path / "handlers.py").write_text(
        "import sys, hookop\n"
        "@hookop.on.create('widgets')\n"
        "async def loaded(client: hookop.AsyncClient, name):\n"
        "    await client.get('widgets', name)\n"
        "    before = 'kubernetes_asyncio' in sys.modules\n"
        "    return [before, type(client.api).__module__]\n"
    )
    cluster.create("widgets", "w", spec={})
    spawn("run", file, "-n", cluster.namespace, "--standalone", "--no-webhook", "--listen", "127.0.0.1:0")
    assert cluster.wait_converged("widgets", "w")["status"]["loaded"] == [False, "kubernetes_asyncio.client.api_client"]


def test_no_error_or_log_line_shows_a_secret_that_passed_through_it(cluster, registry, run_operator, caplog):
    cluster.create("secrets", "admin", stringData={"password": "hunter2-read"})

    @hookop.on.create("widgets", errors=hookop.ErrorsMode.PERMANENT)
    def copies(client, logger):
        password = base64.b64decode(client.get("secrets", "admin")["data"]["password"]).decode()
        logger.warning("connecting with %s", password)
        with pytest.raises(hookop.ApiError) as refusal:
            client.create(config_map("a") | {"metadata": {"name": "a", "labels": {"x": f"{password}!"}}})
        assert "[redacted]!" in str(refusal.value) and password not in str(vars(refusal.value))

        @hookop.subhandler(id="step", errors=hookop.ErrorsMode.PERMANENT)
        def step():
            raise ConnectionError(f"no login with {password}")

    @hookop.on.create("widgets", errors=hookop.ErrorsMode.PERMANENT)
    def writes(client, name):
        client.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"pin": 739}})

    run_operator(registry, webhook=False)
    cluster.create("widgets", "w", spec={})
    copied, written = (wait_for_state(cluster, each.__qualname__, "failed").attempts.error for each in (copies, writes))
    assert "no login with [redacted]" in copied
    assert "may quote the Secret" in written and "739" not in written
    assert "connecting with [redacted]" in caplog.text and "hunter2-read" not in caplog.text


def test_a_warning_about_its_write_shows_no_secret(cluster, registry, run_operator, caplog):
    cluster.create("secrets", "related", stringData={"password": "hunter2-related"})
    cluster.create("secrets", "fetched", stringData={"password": "hunter2-fetched"})
    hookop.on.validate("configmaps", id="quote")(lambda body, warnings: warnings.append(f"odd: {body['data']}"))

    @hookop.on.change("widgets", related={"secrets": lambda: "related"})
    def copies(client, related):
        one, other = related["secrets"]["related"]["data"], client.get("secrets", "fetched")["data"]
        client.apply(config_map("a", one=one["password"], other=other["password"]))

    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    assert logged(caplog, "odd: ").endswith("{'one': '[redacted]', 'other': '[redacted]'}")


def test_it_goes_only_to_a_function_that_names_it_and_has_none(cluster, registry, run_operator):
    hookop.on.create("widgets", id="rest")(lambda **kwargs: "client" in kwargs)
    hookop.on.create("widgets", id="named")(lambda client, **kwargs: [type(client).__name__, "body" in kwargs])
    hookop.on.create("widgets", id="default")(lambda client="mine": client)
    hookop.on.create("widgets", id="bound")(functools.partial(lambda client: client, client="bound"))

    def wrapping(**own):
        return lambda fn: functools.wraps(fn)(lambda **kwargs: fn(**own, **kwargs))

    @hookop.on.create("widgets", id="annotated")
    @wrapping()
    def annotated(client: hookop.Client):
        return type(client).__name__

    hookop.on.create("widgets", id="wrapped")(wrapping(client="the wrapper's")(lambda client: client))
    cluster.create("widgets", "w", spec={})
    run_operator(registry, webhook=False)
    expected = {"rest": False, "named": ["Client", True], "default": "mine", "bound": "bound"}
    expected |= {"annotated": "Client", "wrapped": "the wrapper's"}
    assert cluster.wait_converged("widgets", "w")["status"] == expected


def test_an_index_named_client_wins(cluster, registry, run_operator):
    hookop.index("widgets", id="client")(lambda name: {name: 1})
    hookop.on.create("widgets", id="create")(lambda client: list(client))
    hookop.on.create("widgets", id="rest")(lambda client, **kwargs: [list(client), "body" in kwargs])
    cluster.create("widgets", "w", spec={})
    run_operator(registry, webhook=False)
    assert cluster.wait_converged("widgets", "w")["status"] == {"create": ["w"], "rest": [["w"], True]}


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: hookop.on.startup(id="s")(lambda client: None), "startup handlers run before .* on.ready"),
        (lambda: hookop.on.login(id="s")(lambda client: None), "login handlers run before the operator has logged"),
        (lambda: hookop.on.create("widgets", when=lambda client: 1)(lambda: None), "'client', which the filters"),
    ],
)
def test_where_it_cannot_work_the_operator_does_not_start(registry, run_operator, declare, message):
    declare()
    with pytest.raises(hookop.OperatorError, match=message):
        run_operator(registry)
