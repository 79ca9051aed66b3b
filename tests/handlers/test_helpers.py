import base64
import itertools
import logging
import random
from types import SimpleNamespace

import pydantic
import pytest
from kubernetes_asyncio import client

import hookop
from hookop.handlers import registry as registries
from hookop.handlers.indices import put
from hookop.kube.credentials import credentials_of
from hookop.testing import wait_until

OWNER = {
    "apiVersion": "example.com/v1",
    "kind": "Database",
    "metadata": {"name": "db", "namespace": "shop", "uid": "u1", "labels": {"app": "shop", "tier": "prod"}},
}
REFERENCE = {"apiVersion": "example.com/v1", "kind": "Database", "name": "db", "uid": "u1"}
CONTROLLING = REFERENCE | {"controller": True, "blockOwnerDeletion": True}


def as_json(manifest):
    if isinstance(manifest, SimpleNamespace):
        return manifest.obj
    return client.ApiClient.sanitize_for_serialization(object.__new__(client.ApiClient), manifest)


def deployment_as_dict():
    return {"metadata": {"labels": {"tier": "own"}}, "spec": {"selector": {}, "template": {}}}


def deployment_as_model():
    spec = client.V1DeploymentSpec(selector=client.V1LabelSelector(), template=client.V1PodTemplateSpec())
    return client.V1Deployment(metadata=client.V1ObjectMeta(labels={"tier": "own"}), spec=spec)


@pytest.fixture(params=[deployment_as_dict, deployment_as_model, lambda: SimpleNamespace(obj=deployment_as_dict())])
def child(request):
    return request.param()


def test_adopt_fills_in_what_is_missing_once(child):
    for _ in range(2):
        hookop.adopt(iter([[child]]), OWNER, nested=["spec.template", "spec.jobTemplate"])
    assert as_json(child) == {
        "metadata": {
            "generateName": "db-",
            "namespace": "shop",
            "labels": {"app": "shop", "tier": "own"},
            "ownerReferences": [CONTROLLING],
        },
        "spec": {"selector": {}, "template": {"metadata": {"labels": {"app": "shop", "tier": "prod"}}}},
    }


def test_forced_adoption_replaces_what_is_there(child):
    hookop.harmonize_naming(child, "other")
    hookop.adjust_namespace(child, "elsewhere")
    hookop.adopt(child, OWNER, forced=True, strict=True)
    expected = {key: OWNER["metadata"][key] for key in ("name", "namespace", "labels")}
    assert as_json(child)["metadata"] == expected | {"ownerReferences": [CONTROLLING]}


def test_removing_one_owner_keeps_the_others(child):
    other = OWNER | {"metadata": {"name": "db", "uid": "u2"}}
    hookop.append_owner_reference(child, OWNER)
    hookop.append_owner_reference(child, other, controller=False, block_owner_deletion=None)
    hookop.remove_owner_reference(child, OWNER)
    assert as_json(child)["metadata"]["ownerReferences"] == [REFERENCE | {"uid": "u2", "controller": False}]


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda: hookop.adopt({}), "outside an object's handler, give the owner"),
        (lambda: hookop.adopt("kind: Pod", OWNER), "a str is no manifest"),
        (lambda: hookop.adopt({}, OWNER | {"metadata": {"name": "db"}}), "the owner has no uid"),
        (lambda: hookop.info(OWNER, reason="Hello"), "only from a handler"),
        (lambda: hookop.ConnectionInfo(server="https://localhost", ca_path="a", ca_data="b"), "not both"),
    ],
)
def test_a_misused_helper_says_what_is_wrong(misuse, complaint):
    with pytest.raises((LookupError, TypeError, ValueError), match=complaint):
        misuse()


def test_events_reach_the_cluster_at_the_posting_level(cluster, run_operator, registry):
    @hookop.on.create("secrets")
    def announce(body):
        hookop.info(body, reason="BelowTheLevel")
        hookop.warn([body], reason="Careful", message=f"it holds {body['data']['key']}")
        try:
            raise KeyError("gone")
        except KeyError:
            hookop.exception(body, message="Lost:")
        hookop.event(body, type="Normal", reason="Last")

    settings = hookop.OperatorSettings()
    settings.posting.level = logging.WARNING
    run_operator(registry, settings=settings)
    uid = cluster.create("secrets", "s", stringData={"key": "hunter2"})["metadata"]["uid"]
    events = wait_until(lambda: len(found := cluster.list("events")) >= 3 and found)
    assert {event["involvedObject"]["uid"] for event in events} == {uid}
    assert {event["reason"]: (event["type"], event.get("message", "")) for event in events} == {
        "Careful": ("Warning", "it holds [redacted]"),
        "KeyError": ("Error", "Lost: 'gone'"),
        "Last": ("Normal", ""),
    }


@pytest.mark.parametrize("answers", [each for n in range(3) for each in itertools.product([False, True], repeat=n)])
def test_combinators_agree_with_pythons_own(answers):
    fns = [lambda answer=answer: answer for answer in answers]
    verdicts = [combine(iter(fns))(spec={}) for combine in (hookop.all_, hookop.any_, hookop.none_)]
    assert verdicts == [all(answers), any(answers), not any(answers)]


def test_combinators_serve_for_objects_and_for_values(cluster, run_operator, registry, calls):
    when = hookop.any_([lambda spec: spec["n"] > 5, hookop.not_(lambda name, **_: name.startswith("w"))])
    tier = hookop.all_([bool, hookop.none_([lambda value, name: value == name])])
    hookop.on.create("widgets", when=when, labels={"tier": tier})(lambda name: calls.add("create", name=name))
    for name, n, label in [("w-big", 9, "a"), ("odd", 1, "a"), ("w-small", 1, "a"), ("same", 9, "same"), ("no", 9, "")]:
        cluster.create("widgets", name, spec={"n": n}, metadata={"labels": {"tier": label}})
    run_operator(registry, webhook=False)
    assert {call.name for call in calls} == {"w-big", "odd"}


def test_a_spec_that_does_not_fit_its_model_fails_for_good_and_names_the_field(
    cluster, run_operator, registry, calls, caplog
):
    @hookop.on.create("widgets")
    @hookop.on.update("widgets")
    def provision(spec: "Sized", body: "NotDefined"):  # noqa: F821
        calls.add("provision", spec=spec)

    run_operator(registry)
    cluster.create("widgets", "w", spec={"disks": [1, "hunter2"]})

    def failure():
        return [event["message"] for event in cluster.list("events") if "spec.disks.1: Input" in event["message"]]

    assert "hunter2" not in wait_until(failure)[0] and not calls
    assert "Failed for good: spec.disks.1: Input should be a valid integer" in caplog.text
    cluster.patch("widgets", "w", spec={"disks": [1, "2"]})
    assert calls.wait_for("provision").spec == Sized(disks=[1, 2])


class Sized(pydantic.BaseModel):
    disks: list[int]


@pytest.mark.parametrize("seed", range(10))
def test_an_index_is_always_the_inverse_of_what_objects_gave(seed):
    chance, index, given = random.Random(seed), hookop.Index(), {}
    for step in range(200):
        uid = chance.choice("abcd")
        given[uid] = dict.fromkeys(chance.sample(range(5), chance.randint(0, 3)), step)
        under_way = iter(index.items())
        put(index, uid, given[uid])
        assert all(store for _, store in under_way)
        expected = {key: values for key in range(5) if (values := sorted(e[key] for e in given.values() if key in e))}
        assert {key: sorted(index[key]) for key in index} == expected


def test_a_connections_pem_may_be_plain_in_base64_or_in_a_file(tmp_path):
    pem = b"-----BEGIN SOMETHING-----\nabc\n-----END SOMETHING-----\n"
    (tmp_path / "ca").write_bytes(pem)
    info = hookop.ConnectionInfo(
        server="https://localhost/",
        ca_path=tmp_path / "ca",
        certificate_data=pem.decode(),
        private_key_data=base64.b64encode(pem),
        username="me",
        password="pw",
    )
    credentials = credentials_of(info)
    tls = credentials.tls
    assert [each.content for each in (tls.authority, tls.certificate, tls.key)] == [pem] * 3
    assert (credentials.server, credentials.authorization) == ("https://localhost", "Basic bWU6cHc=")


def nothing():
    pass


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: hookop.on.timer("widgets", interval=-1)(nothing), "interval= must be a number"),
        (lambda: hookop.on.timer("widgets", sharp=True)(nothing), "sharp= needs an interval"),
        (lambda: hookop.on.daemon("widgets", interval=1), "on.daemon has no option 'interval'"),
        (lambda: hookop.on.event("widgets", retries=1), "on.event has no option 'retries'"),
        (lambda: hookop.on.validate("widgets", operations=["create"])(nothing), "not 'create'"),
        (lambda: hookop.on.validate("widgets", operations=[])(nothing), "never be called"),
        (lambda: hookop.on.index("widgets", id="spec")(nothing), "An index cannot be named 'spec'"),
        (lambda: hookop.on.timer("widgets")(lambda diff: None), "'diff', which timer handlers do not get"),
        (lambda: [hookop.on.daemon("widgets", id="x")(fn) for fn in (nothing, lambda: 1)], "have the id 'x'"),
        (lambda: hookop.on.index("widgets", id="by_name")(lambda by_nane: 1), "Did you mean 'by_name'"),
    ],
)
def test_a_handler_that_cannot_work_is_refused_before_the_start(registry, declare, complaint):
    with pytest.raises(hookop.OperatorError, match=complaint):  # noqa: PT012
        declare()
        registries.check(registry)
