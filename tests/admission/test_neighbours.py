"""An operator leaves alone what is not its own: other operators' webhooks, and what the cluster adds to its own."""

import pytest

import hookop
from hookop.errors import OperatorError
from hookop.local.processes import free_port
from hookop.testing import ApiError, wait_until
from tests.support.objects import logged

pytestmark = pytest.mark.usefixtures("info_logs")

MUTATING, VALIDATING, NAME = "mutatingwebhookconfigurations", "validatingwebhookconfigurations", "hookop-default"
AKS = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}


@pytest.fixture(autouse=True)
def _quick_upkeep(monkeypatch):
    monkeypatch.setattr("hookop.server.https.UPKEEP_SECONDS", 0.05)


def guarding(*kinds):
    def check(spec):
        if spec.get("bad"):
            raise hookop.AdmissionError("bad spec")

    registry = hookop.OperatorRegistry()
    for kind in kinds:
        hookop.on.update(kind, id="deploy", registry=registry)(lambda: None)
        hookop.on.validate(kind, id="check", registry=registry)(check)
    return registry


def versions(cluster):
    return [cluster.get(kind, NAME)["metadata"]["resourceVersion"] for kind in (MUTATING, VALIDATING)]


def hooked(cluster):
    return [rule["resources"][0] for rule in cluster.get(MUTATING, NAME)["webhooks"][0]["rules"]]


@pytest.mark.parametrize(
    ("elected", "kinds", "options"),
    [
        (False, ["gadgets"], {}),
        (True, ["gadgets"], {}),
        (False, ["widgets", "gadgets"], {}),
        (False, ["widgets"], {"namespaces": ["default"]}),
    ],
    ids=["other kinds", "other kinds and one Lease", "a kind in common", "another namespace"],
)
def test_a_second_operator_of_one_name_is_told_to_take_another(cluster, replica, elected, kinds, options):
    replica(guarding("widgets"), webhook=True, standalone=not elected)
    before = versions(cluster)
    second = replica(guarding(*kinds), webhook=True, standalone=not elected, wait=False, **options)
    with pytest.raises(OperatorError, match=r"Another operator named 'default'.* widgets\.test\.example.*--name"):
        second.wait_ready()
    assert versions(cluster) == before
    with pytest.raises(ApiError, match="bad spec"):
        cluster.create("widgets", "w", spec={"bad": True})


def test_an_operator_behind_a_service_keeps_its_webhooks_while_it_is_down(cluster, run_operator):
    run_operator(guarding("widgets")).stop()
    service = {"service": {"namespace": cluster.namespace, "name": "first"}}
    webhooks = [each | {"clientConfig": service} for each in cluster.get(MUTATING, NAME)["webhooks"]]
    cluster.patch(MUTATING, NAME, webhooks=webhooks)
    with pytest.raises(OperatorError, match=f"at the Service {cluster.namespace}/first"):
        run_operator(guarding("gadgets"), wait=False).wait_ready()
    assert hooked(cluster) == ["widgets"]


def test_a_restart_at_another_address_may_change_every_kind(cluster, run_operator):
    run_operator(guarding("widgets")).stop()
    run_operator(guarding("gadgets"))
    assert hooked(cluster) == ["gadgets"]


@pytest.mark.parametrize(
    ("shares_address", "kinds", "from_first_release"),
    [(True, ["planets"], False), (True, ["planets"], True), (False, ["widgets"], False), (False, ["widgets"], True)],
)
def test_a_rolling_upgrade_may_add_and_drop_kinds(
    cluster, replica, caplog, monkeypatch, shares_address, kinds, from_first_release
):
    monkeypatch.setattr("hookop.server.https.UPKEEP_SECONDS", 600)  # or the old leader might write in between
    listen = f"127.0.0.1:{free_port()}"
    old = replica(guarding("widgets", "gadgets"), listen=listen, webhook_url=f"https://{listen}")
    if from_first_release:
        cluster.patch(MUTATING, NAME, metadata={"annotations": None})
    address = {"webhook_url": f"https://{listen}"} if shares_address else {"webhook": True}
    new = replica(guarding(*kinds), wait=False, **address)
    logged(caplog, "Standing by")
    old.stop()
    new.wait_ready()
    assert hooked(cluster) == kinds


def add_to_every_selector(cluster):
    for kind in (MUTATING, VALIDATING):
        webhooks = cluster.get(kind, NAME)["webhooks"]
        for each in webhooks:
            each["namespaceSelector"].setdefault("matchExpressions", []).insert(0, AKS)
        cluster.patch(kind, NAME, webhooks=webhooks)


def selectors(cluster):
    webhooks = [each for kind in (MUTATING, VALIDATING) for each in cluster.get(kind, NAME)["webhooks"]]
    return [each["namespaceSelector"].get("matchExpressions", []) for each in webhooks]


def test_what_the_cluster_adds_to_a_namespace_selector_stays(cluster, run_operator):
    operator = run_operator(guarding("widgets"))
    add_to_every_selector(cluster)
    added, webhooks = selectors(cluster), cluster.get(MUTATING, NAME)["webhooks"]
    cluster.patch(MUTATING, NAME, webhooks=[each | {"timeoutSeconds": 1} for each in webhooks])
    wait_until(lambda: cluster.get(MUTATING, NAME)["webhooks"][0]["timeoutSeconds"] != 1, "a round of upkeep")
    assert selectors(cluster) == added
    operator.stop()
    run_operator(guarding("widgets"), namespaces=["default"])
    own = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["default"]}
    assert selectors(cluster) == [[own, AKS], [AKS], [own, AKS]]


def test_an_addition_that_leaves_out_the_operators_own_namespace_does_not_stop_its_start(cluster, replica, monkeypatch):
    monkeypatch.setattr("hookop.admission.registration._TRIES_WITH_ADDITIONS", 2)
    replica(guarding("widgets"), webhook=True).stop()
    add_to_every_selector(cluster)
    cluster.patch("namespaces", cluster.namespace, metadata={"labels": {AKS["key"]: "aks"}})
    replica(guarding("widgets"), webhook=True)
    stamp, _, validator = selectors(cluster)
    assert AKS in stamp and AKS in validator
