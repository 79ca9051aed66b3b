"""`call` for change handlers, and what it does for every kind."""

import asyncio
import contextvars
import functools
import socket
import threading
from unittest import mock

import pydantic
import pytest

import hookop
from hookop.testing import ConversionError, NotCalledError, acall, call, convert

DATABASES = ("example.com", "v1", "databases")


class Old(pydantic.BaseModel):
    gigabytes: int = 1


class Spec(pydantic.BaseModel):
    size: int = pydantic.Field(gt=0)
    storage_class: str = pydantic.Field("standard", alias="storageClass")


@pytest.fixture
def database():
    return hookop.kind("example.com", "Database", {"v1": Old, "v2": Spec})


def secret(name, labels=None, namespace=None, **data):
    metadata = {"name": name, "labels": labels or {}} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


def test_a_call_gives_the_result_the_patch_the_events_and_the_object():
    @hookop.on.change(*DATABASES, id="provision")
    def provision(spec, name, namespace, body, patch, reason, seq):
        patch.metadata.labels["size"] = str(spec["size"])
        patch.conditions.set("Sized", True, reason="Done")
        hookop.info(body, reason="Sized", message=f"{namespace}/{name}")
        hookop.warn(body, reason="Small")
        return {"size": spec["size"], "why": [reason, seq], "kind": body["kind"]}

    called = call(provision, spec={"size": 2}, name="orders", status={"kept": 1})
    assert called.result == {"size": 2, "why": ["create", 1], "kind": "Database"}
    assert called.patch["metadata"] == {"labels": {"size": "2"}}
    assert [(each["type"], each["status"]) for each in called.patch["status"]["conditions"]] == [("Sized", "True")]
    assert called.events == [("Normal", "Sized", "default/orders"), ("Warning", "Small", "")]
    assert called.body.status == {"kept": 1, "provision": called.result, **called.patch["status"]}
    assert (called.children, called.error, called.delay, called.body.meta.annotations) == ([], None, None, {})


def test_a_whole_body_is_copied_and_the_keywords_replace_its_parts():
    @hookop.on.create("db")
    def handler(body, resource):
        body["spec"]["size"] = 0
        return [resource.name, body.meta.name, body.meta.namespace, body.meta.labels, body.meta.uid]

    metadata = {"name": "a", "namespace": "shop", "uid": "1", "labels": {"a": "b"}}
    body = {"apiVersion": "acme.io/v2", "kind": "Database", "metadata": metadata, "spec": {"size": 1}}
    assert call(handler, body=body, name="b").result == ["databases.acme.io", "b", "shop", {"a": "b"}, "1"]
    assert body["spec"] == {"size": 1} and body["metadata"]["name"] == "a"


def test_a_kind_gives_its_model_its_defaults_and_its_pruning(database):
    @hookop.on.change(database)
    def handler(spec, body):
        assert type(spec) is Spec
        return body["spec"]

    expected = {"size": 1, "storageClass": "standard"}
    assert call(handler, spec={"size": 1, "unknown": 2}).result == call(handler, spec=Spec(size=1)).result == expected
    with pytest.raises(hookop.PermanentError, match=r"spec\.size: Input should be greater than 0"):
        call(handler, spec={"size": 0})
    with pytest.raises(TypeError, match="spec= is a Old, but v2 has a Spec"):
        call(handler, spec=Old())


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["deploy"], ["apps/v1", "Deployment", "default"]),
        (["namespaces"], ["v1", "Namespace", None]),
        (["policies.v2.acme.io"], ["acme.io/v2", "Policy", "default"]),
        (["acme.io", "StorageBox"], ["acme.io/v1", "StorageBox", "default"]),
        (["databases"], ["example.com/v1", "Database", "default"]),
    ],
)
def test_a_kind_is_told_from_its_name(words, expected):
    handler = hookop.on.create(*words)(lambda body, namespace: [body["apiVersion"], body["kind"], namespace])
    assert call(handler).result == expected


def test_a_function_for_several_kinds_is_told_which():
    @hookop.on.create("planets.acme.io", param="planet")
    @hookop.on.create("secrets", param="secret")
    def handler(param, namespace):
        return [param, namespace]

    assert call(handler, resource="planets", namespace=None).result == ["planet", None]
    assert call(handler, body=secret("a")).result == ["secret", "default"]
    with pytest.raises(TypeError, match=r"more than one kind.*resource="):
        call(handler)
    with pytest.raises(TypeError, match=r"handles secrets, planets\.acme\.io, not Pod"):
        call(handler, resource="pods")


def test_the_reason_follows_from_old_or_is_named():
    @hookop.on.resume(*DATABASES)
    @hookop.on.delete(*DATABASES)
    @hookop.on.change(*DATABASES, revision=2)
    def handler(reason, old, diff, meta, seq):
        return [reason, old and old["spec"], [each.field for each in diff], bool(meta.deletion_timestamp), seq]

    run, same = functools.partial(call, handler, spec={"size": 2}), {"size": 2}
    assert run().result == ["create", None, [()], False, 1]
    assert run(old={"size": 1}).result == ["update", {"size": 1}, [("spec", "size")], False, 2]
    assert run(old={"spec": {"size": 1}}).result == run(old={"size": 1}).result
    assert run(labels={"a": "b"}, old={"metadata": {"labels": {}}}).result[:3] == ["update", same, [("metadata",)]]
    assert run(reason="update").result == ["update", same, [], False, 1]
    assert run(reason="delete").result == ["delete", same, [], True, 1]
    assert run(reason=hookop.Reason.RESUME).result == ["resume", same, [], False, 1]


def test_a_field_handler_sees_its_field_and_only_when_that_has_changed():
    @hookop.on.field(*DATABASES, field="spec.size", id="resize")
    def resize(old, new):
        return [old, new]

    assert call(resize, spec={"size": 2}, old={"size": 1}).results == {"resize/spec.size": [1, 2]}
    assert call(resize, spec={"size": 2}).result == [None, 2]
    with pytest.raises(NotCalledError, match=r"old= does not differ in spec\.size"):
        call(resize, spec={"size": 2, "tier": "a"}, old={"size": 2})
    with pytest.raises(NotCalledError, match=r"field='spec\.size'"):
        call(resize, spec={})


def test_filters_on_a_change_are_asked():
    grown = hookop.on.update(*DATABASES, field="spec.size", old=1, new=lambda size: size > 1)(lambda new: new)
    assert call(grown, spec={"size": 3}, old={"size": 1}).result == 3
    with pytest.raises(NotCalledError, match="old=1"):
        call(grown, spec={"size": 3}, old={"size": 2})


@pytest.mark.parametrize("kind", ["create", "update", "delete", "resume", "sync", "timer", "event", "validate"])
def test_filters_that_do_not_match_are_named(kind):
    def is_big(spec):
        return spec["size"] > 9

    handler = getattr(hookop.on, kind)(*DATABASES, labels={"tier": hookop.PRESENT}, when=is_big)(list)
    assert call(handler, spec={"size": 10}, labels={"tier": "a"}).result == []
    for options in ({"spec": {"size": 10}}, {"spec": {"size": 1}, "labels": {"tier": "a"}}):
        with pytest.raises(NotCalledError, match=r"does not match its labels=\{'tier': PRESENT\}, when=.*is_big"):
            call(handler, raises=False, **options)


def test_a_paused_object_is_not_handled():
    with pytest.raises(NotCalledError, match="is paused"):
        call(hookop.on.create(*DATABASES)(lambda: 1), annotations={"hookop.dev/paused": "true"})


def test_a_failure_is_raised_or_else_shown_with_its_patch_events_and_delay():
    @hookop.on.change(*DATABASES, retries=3, backoff=7)
    def handler(spec, body, patch, retry):
        patch.status["retry"] = retry
        hookop.warn(body, reason="Down")
        raise {"wait": hookop.TemporaryError("down", delay=0.1), "bug": KeyError("bug")}[spec["how"]]

    with pytest.raises(hookop.TemporaryError, match="down"):
        call(handler, spec={"how": "wait"})
    with pytest.raises(KeyError, match="bug") as raised:
        call(handler, spec={"how": "bug"})
    assert raised.traceback[-1].name == "handler"
    failed = call(handler, spec={"how": "wait"}, raises=False)
    assert (type(failed.error), failed.delay, failed.result) == (hookop.TemporaryError, 0.1, None)
    assert (failed.patch, failed.events[0].reason) == ({"status": {"retry": 0}}, "Down")
    later = [call(handler, spec={"how": "bug"}, retry=retry, raises=False) for retry in (1, 2)]
    assert [(each.delay, each.body.status["retry"]) for each in later] == [(7, 1), (None, 2)]


@pytest.mark.parametrize("kind", ["create", "update", "delete", "resume", "sync", "timer"])
def test_retry_counts_for_each_kind_that_is_retried(kind):
    @getattr(hookop.on, kind)(*DATABASES)
    def handler(retry):
        raise hookop.TemporaryError(delay=retry)

    assert call(handler, retry=4, raises=False).delay == 4


def test_what_the_operator_would_refuse_fails_here_too():
    with pytest.raises(hookop.PermanentError, match="its result is not JSON"):
        call(hookop.on.create(*DATABASES)(lambda: {1, 2}))
    with pytest.raises(hookop.OperatorError, match=r"'sepc'.*Did you mean 'spec'"):
        call(hookop.on.create(*DATABASES)(lambda sepc: 1))
    with pytest.raises(KeyError, match="size"):
        call(hookop.on.create(*DATABASES, when=lambda spec: spec["size"])(lambda: 1))

    @hookop.on.change(*DATABASES, deadline=0.01)
    async def slow():
        await asyncio.Event().wait()

    with pytest.raises(hookop.TemporaryError, match="deadline"):
        call(slow)


def test_sub_handlers_run_with_their_results_and_their_own_errors():
    def grant(param):
        if param == "root":
            raise LookupError(param)
        return f"granted {param}"

    @hookop.on.create(*DATABASES, id="users")
    def users(spec):
        for user in spec["users"]:
            hookop.register(grant, id=user, param=user, backoff=5)
        return len(spec["users"])

    called = call(users, spec={"users": ["app", "etl"]})
    assert called.results == called.body.status == {"users": 2, "users/app": "granted app", "users/etl": "granted etl"}
    with pytest.raises(LookupError, match="root"):
        call(users, spec={"users": ["root", "app"]})
    failed = call(users, spec={"users": ["root", "app"]}, raises=False)
    assert (failed.results, failed.delay) == ({"users/app": "granted app"}, 5)


def test_related_objects_are_picked_by_the_handlers_own_functions():
    picks = {"secrets": lambda spec: [spec["secret"], {"labelSelector": {"matchLabels": {"all": "yes"}}}]}

    @hookop.on.delete(*DATABASES)
    @hookop.on.change(*DATABASES, related=picks, after=["elsewhere"])
    def handler(related):
        return {name: body["data"] for name, body in related["secrets"].items()}

    objects = [secret("a", key="1"), secret("b", key="2"), secret("c", {"all": "yes"}, key="3")]
    objects.append(secret("a", namespace="other", key="4"))
    for reason in ("create", "update", "delete"):
        called = call(handler, spec={"secret": "a"}, objects=objects, reason=reason)
        assert called.result == {"a": {"key": "MQ=="}, "c": {"key": "Mw=="}}
    assert call(handler, spec={"secret": "a"}).result == {}
    with pytest.raises(KeyError, match="secret"):
        call(handler, objects=objects)


def test_indices_and_the_cache_hold_the_given_objects():
    @hookop.on.index("secrets", id="by_team", labels={"team": hookop.PRESENT})
    def by_team(labels, name):
        return {labels["team"]: name}

    @hookop.on.create(*DATABASES)
    def handler(by_team, cache, spec):
        return [sorted(by_team.get("shop", [])), [each.meta.name for each in cache.list(spec["kind"])]]

    objects = [secret("a", {"team": "shop"}), secret("b"), secret("c", {"team": "shop"})]
    assert call(handler, spec={"kind": "secrets"}, objects=objects).result == [["a", "c"], ["a", "b", "c"]]
    given = {"by_team": {"shop": ["x", "y"]}}
    assert call(handler, spec={"kind": "databases"}, objects=objects, indices=given).result == [["x", "y"], ["test"]]
    assert call(by_team, labels={"team": "shop"}, name="a").result == {"shop": "a"}
    with pytest.raises(LookupError, match="pods is not in the cache"):
        call(handler, spec={"kind": "pods"})


def test_a_memo_and_settings_pass_from_a_startup_handler_to_others():
    @hookop.on.startup()
    def configure(settings, memo):
        settings.execution.default_backoff, memo.count = 3, 0

    @hookop.on.create(*DATABASES)
    def handler(memo):
        memo.count += 1
        raise OSError

    shared = {"memo": hookop.Memo(), "settings": hookop.OperatorSettings()}
    call(configure, **shared)
    assert [call(handler, raises=False, **shared).delay for _ in range(2)] == [3, 3]
    assert shared["memo"] == {"count": 2}


def test_a_client_is_the_stand_in_and_nothing_connects(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", connect := mock.Mock())

    @hookop.on.create(*DATABASES)
    async def handler(client, name):
        return await client.get("secrets", name)

    client = mock.AsyncMock(**{"get.return_value": "found"})
    assert call(handler, client=client, name="a").result == "found"
    client.get.assert_awaited_once_with("secrets", "a")
    with pytest.raises(TypeError, match=r"asks for `client`.*client=unittest\.mock\.AsyncMock\(\)"):
        call(handler, raises=False)
    connect.assert_not_called()


def test_both_ways_work_inside_an_async_test():
    mark = contextvars.ContextVar("mark")
    plain = hookop.on.create(*DATABASES, id="plain")(lambda: [mark.get(), threading.current_thread().name[:14]])

    @hookop.on.create(*DATABASES)
    async def awaiting(memo):
        mark.set("changed")
        return await memo.answer

    async def test():
        mark.set("seen")
        assert call(plain).result == (await acall(plain)).result == ["seen", "hookop-handler"]
        answer = asyncio.get_running_loop().create_future()
        asyncio.get_running_loop().call_later(0.01, answer.set_result, 42)
        assert (await acall(awaiting, memo={"answer": answer})).result == 42
        with pytest.raises(AttributeError, match="no 'answer'"):
            await acall(awaiting)
        return mark.get()

    assert asyncio.run(test()) == "seen"


def test_what_is_called_is_what_the_operator_would_call():
    def doubled(fn):
        return functools.wraps(fn)(lambda **arguments: 2 * fn(**arguments))

    class Backend:
        def size(self, spec):
            return spec["size"]

    below = hookop.on.create(*DATABASES)(doubled(lambda spec: spec["size"]))
    above = doubled(hookop.on.create(*DATABASES)(lambda spec: spec["size"]))
    hookop.on.create(*DATABASES, registry=(own := hookop.OperatorRegistry()))((backend := Backend()).size)
    functions = (below, below.__wrapped__, above, backend.size)
    assert [call(each, spec={"size": 1}).result for each in functions] == [2, 2, 1, 1]
    assert own is not hookop.get_default_registry()


@pytest.mark.parametrize(
    ("kinds", "options", "message"),
    [
        ("", {}, "is no handler"),
        ("daemon", {}, "is a daemon.*run_operator"),
        ("delete timer", {}, "Give reason=, as one of: delete, timer"),
        ("create", {"reason": "craete"}, "only for: create. Did you mean 'create'"),
        ("create", {"old": {}}, "old= is only for update"),
        ("create", {"related": []}, "Did you mean 'objects'"),
        ("create", {"lables": {}}, "Did you mean 'labels'"),
        ("create", {"labels": {"a": 1}}, "that of 'a' is not"),
        ("create", {"spec": [1]}, "spec= must be a mapping or a model, not list"),
        ("create", {"spec": {"a": object()}}, "spec= must be JSON"),
        ("create", {"objects": {"secrets": []}}, "takes a list of whole objects"),
        ("create", {"objects": [{"kind": "Secret"}]}, "needs an apiVersion"),
        ("create", {"indices": {"a": {"b": "c"}}}, "takes a list of values"),
        ("create", {"objects": [secret("a", key=1)]}, "The Secret a: data and stringData must map keys to strings"),
        ("create", {"retry": -1}, "cannot be -1"),
        ("update", {"old": 1}, "old= must be a mapping"),
        ("sync", {"children": [secret("a")]}, "has a Secret, but .* owns only: nothing"),
    ],
)
def test_a_mistake_in_the_test_is_explained(kinds, options, message):
    def handler():
        pass

    for kind in kinds.split():
        getattr(hookop.on, kind)(*DATABASES)(handler)
    with pytest.raises(TypeError, match=message):
        call(handler, raises=False, **options)


def test_conversions(database):
    @hookop.on.convert(database, "v1", "v2")
    def up(spec):
        return Spec(size=spec.gigabytes)

    with pytest.raises(hookop.OperatorError, match="Nothing converts Database from v2 to v1"):
        convert(database, {}, "v1", "v2")
    hookop.on.convert(database, "v2", "v1")(lambda spec: {"gigabytes": spec.size})
    assert convert(database, {}, "v1", "v2") == {"size": 1, "storageClass": "standard"}
    assert convert(database, Spec(size=3), "v2", "v1") == {"gigabytes": 3}
    with pytest.raises(ConversionError, match=r"in v2, spec\.size"):
        convert(database, {"gigabytes": 0}, "v1", "v2")
    with pytest.raises(hookop.OperatorError, match="has no version 'v3'"):
        convert(database, {}, "v1", "v3")
    with pytest.raises(TypeError, match=r"hookop\.testing\.convert"):
        call(up)
