"""The chart, installed by helm on a real API server. No pod runs, so local processes stand in for them."""

import base64
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
import typer
import yaml

import hookop
from hookop.cli import app
from hookop.local.binaries import installed
from hookop.local.processes import free_port
from hookop.testing import ApiError, Cluster, wait_until
from tests.support.processes import run_hookop

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/hookop"
LEAST = ["--set=image.repository=operator", "--set=handlers.files={handlers.py}"]
HANDLERS = """
import hookop

@hookop.on.create("test.example", "v1", "widgets")
@hookop.on.update("test.example", "v1", "widgets")
def deploy(spec):
    return spec["size"]

@hookop.on.delete("test.example", "v1", "widgets")
def remove():
    pass

@hookop.on.validate("test.example", "v1", "widgets")
def positive(spec):
    if spec["size"] < 1:
        raise hookop.AdmissionError("too small")
"""


@pytest.fixture
def helm(cluster, tmp_path, monkeypatch):
    program = installed("helm", "kubernetes-helm") / "helm"
    for name in ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"):
        monkeypatch.setenv(name, str(tmp_path / "helm"))

    def run(*arguments, fails=False):
        done = subprocess.run([program, *arguments, "-n", cluster.namespace], capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stderr if fails else done.stdout

    return run


def rendered(helm, *arguments):
    documents = yaml.safe_load_all(helm("template", "db", CHART, *LEAST, *arguments))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents if each}


def pod_of(deployment):
    return deployment["spec"]["template"]["spec"]


def test_install_run_upgrade_uninstall_and_release(cluster, control_plane, helm, spawn, tmp_path):
    (source := tmp_path / "source.py").write_text(HANDLERS)
    printed = run_hookop("manifests", source, "-n", cluster.namespace, "--name=charted")
    (tmp_path / "values.yaml").write_text(printed.stdout)
    port, configuration = free_port(), "hookop-charted"
    values = ["-f", tmp_path / "values.yaml", f"--set-file=handlers.source={source}"]
    values += [f"--set=image.repository=operator,service.port={port}"]
    cluster.patch(
        "namespaces", cluster.namespace, metadata={"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    )
    helm("lint", "--strict", CHART, *values)
    helm("install", "db", CHART, *values)

    token = cluster.request("POST", cluster.url("serviceaccounts", "db", subresource="token"), {"spec": {}})["status"]
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "k", {"token": token["token"]}, namespace=cluster.namespace)
    pod = pod_of(cluster.get("deployments", "db"))
    cluster.request("POST", cluster.url("pods"), {"metadata": {"name": "p"}, "spec": pod}, query={"dryRun": "All"})
    for name, text in cluster.get("configmaps", "db-handlers")["data"].items():
        (tmp_path / name).write_text(text)
    # The control plane gives Services loopback addresses, and the first replica listens on this one's.
    behind_the_service = f"{cluster.get('services', 'db')['spec']['clusterIP']}:{port}"

    def start(address):
        arguments = pod_of(cluster.get("deployments", "db"))["containers"][0]["args"]
        return spawn(*arguments, f"--listen={address}", env={"KUBECONFIG": str(kubeconfig)}, cwd=tmp_path)

    def webhooks(kind):
        return cluster.get(f"{kind}webhookconfigurations", configuration)["webhooks"]

    def resize(size):
        cluster.patch("widgets", "w", spec={"size": size})
        widget = cluster.wait_converged("widgets", "w", operator="charted")
        return widget["status"]["deploy"], widget["metadata"]["annotations"]["charted.hookop.dev/seq"]

    first = start(behind_the_service).wait_ready()
    second = start(elsewhere := f"127.0.0.1:{free_port()}")
    second.wait_for("Standing by")
    assert webhooks("mutating")[0]["clientConfig"]["service"]["name"] == "db"
    cluster.create("widgets", "w", spec={"size": 1})
    assert resize(2) == (2, "2")
    with pytest.raises(ApiError, match="too small"):
        resize(0)
    trust = ssl.create_default_context(
        cadata=base64.b64decode(cluster.get("secrets", f"{configuration}-tls")["data"]["ca.crt"]).decode()
    )
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        path = pod["containers"][0][probe]["httpGet"]["path"]
        assert httpx.get(f"https://{elsewhere}{path}", verify=trust, trust_env=False).status_code == 200
    with Cluster(kubeconfig, cluster.namespace) as account:
        for kind in ("secrets", "mutatingwebhookconfigurations", "configmaps"):
            with pytest.raises(ApiError, match="403"):
                account.create(kind, "forbidden")

    # Stopped, the replicas cannot hide an upgrade that wipes what they wrote.
    def filled_in():
        secret, lease = cluster.get("secrets", f"{configuration}-tls"), cluster.get("leases", configuration)
        return webhooks("mutating"), webhooks("validating"), secret["data"], lease["spec"]["leaseTransitions"]

    assert first.stop() == 0
    second.wait_ready()
    assert second.stop() == 0
    before = filled_in()
    helm("upgrade", "db", CHART, *values, "--set=webhook.failurePolicy=Fail")
    assert filled_in() == before
    third = start(behind_the_service).wait_ready()
    assert webhooks("mutating")[0]["failurePolicy"] == "Fail"
    assert resize(3) == (3, "3")
    assert "forbidden" not in first.log + second.log + third.log

    # A pod outlives the uninstall by some seconds, and must bring nothing back.
    helm("uninstall", "db")
    third.wait_for("Cannot renew")
    third.stop()
    for kind in ("mutatingwebhookconfigurations", "validatingwebhookconfigurations", "leases", "clusterroles"):
        assert cluster.get(kind, configuration) is None
    assert cluster.list("secrets") == []

    cluster.delete("widgets", "w")
    assert cluster.get("widgets", "w")["metadata"]["finalizers"] == ["charted.hookop.dev/finalizer"]
    assert "being deleted" in run_hookop("release", "--name=charted").stdout
    assert cluster.get("widgets", "w") is None


def test_the_charts_account_can_change_the_number_of_shards_and_an_uninstall_leaves_no_lease(
    cluster, control_plane, helm, spawn, tmp_path
):
    (source := tmp_path / "handlers.py").write_text(HANDLERS)
    printed = run_hookop("manifests", source, "-n", cluster.namespace, "--name=sharded")
    (tmp_path / "values.yaml").write_text(printed.stdout)
    values = ["-f", tmp_path / "values.yaml", "--set=image.repository=operator,webhook.enabled=false"]
    helm("install", "db", CHART, *values, "--set=shards=4,leaseDurationSeconds=9")
    token = cluster.request("POST", cluster.url("serviceaccounts", "db", subresource="token"), {"spec": {}})["status"]
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "k", {"token": token["token"]}, namespace=cluster.namespace)

    def start():
        arguments = pod_of(cluster.get("deployments", "db"))["containers"][0]["args"]
        return spawn(*arguments, "--listen=127.0.0.1:0", env={"KUBECONFIG": str(kubeconfig)}, cwd=tmp_path)

    first, second = start().wait_ready(), start().wait_ready()
    helm("upgrade", "db", CHART, *values, "--set=shards=2,leaseDurationSeconds=9")
    (third := start()).wait_for("Standing by: a group of replicas with 4 shards holds")
    assert second.stop() == 0
    first.wait_for("Took shards 2, 3 of 4")
    assert "still runs" in run_hookop("release", "--name=sharded").stderr
    assert first.stop() == 0
    third.wait_for("took shards 0, 1 of 2")
    fourth = start().wait_ready()
    helm("upgrade", "db", CHART, *values, "--set=shards=1")
    assert fourth.stop() == 0
    third.wait_for("Took shard 1 of 2")
    assert third.stop() == 0
    assert "forbidden" not in first.log + second.log + third.log + fourth.log
    helm("uninstall", "db")
    wait_until(lambda: not cluster.list("leases"), "the Leases to go")


@pytest.mark.parametrize(
    "values",
    [
        "split.enabled=true,split.tokenSecret=t,networkPolicy.enabled=true,networkPolicy.from[0].ipBlock.cidr=10.0.0.0/8",
        "webhook.enabled=false,handlers.configMap=c,handlers.modules={a.b},namespaces={team-*},image.tag=7",
        "tls.source=secret,tls.secretName=s,tls.clientCaConfigMap=c,webhook.systemNamespaces=true,podLabels.a=b,"
        "podAnnotations.a=b,priorityClassName=high,nodeSelector.a=b,env[0].name=A,serviceAccount.annotations.a=b,"
        "volumes[0].name=v,volumeMounts[0].name=v,volumeMounts[0].mountPath=/v,imagePullSecrets[0].name=s",
    ],
    ids=["split", "no webhook", "own certificate"],
)
def test_the_api_server_and_the_command_line_accept_what_is_rendered(cluster, helm, values):
    for (kind, _), manifest in rendered(helm, f"--set={values}").items():
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        cluster.request("POST", cluster.url(kind.lower()), manifest, query=query)
        if kind == "Deployment":
            command, *arguments = pod_of(manifest)["containers"][0]["args"]
            typer.main.get_command(app).commands[command].make_context(command, arguments)


def test_cert_manager_prometheus_and_the_operator_agree_on_the_secret_and_the_name(cluster, helm):
    values = ["-f", ROOT / "certs/cert-manager/values.yaml", "--set=serviceMonitor.enabled=true"]
    chart = rendered(helm, *values, "--set=serviceMonitor.labels.release=monitoring")
    certificate, monitor = chart["Certificate", "db"]["spec"], chart["ServiceMonitor", "db"]
    scrape, pod = monitor["spec"]["endpoints"][0]["tlsConfig"], pod_of(chart["Deployment", "db"])
    assert certificate["dnsNames"] == [scrape["serverName"]] == [f"db.{cluster.namespace}.svc"]
    assert {"name": "tls", "secret": {"secretName": certificate["secretName"]}} in pod["volumes"]
    assert scrape["ca"]["secret"]["name"] == certificate["secretName"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= chart["Service", "db"]["metadata"]["labels"].items()
    assert "--tls-dir=/etc/hookop/tls" in pod["containers"][0]["args"]
    assert "secrets" not in str(chart["Role", "hookop-default"])


def test_prometheus_finds_the_separate_loop_by_a_service_of_its_own(helm):
    chart = rendered(helm, "--set=serviceMonitor.enabled=true,split.enabled=true")
    monitor, service, loop = (
        chart["ServiceMonitor", "db"]["spec"],
        chart["Service", "db-watch"],
        chart["Deployment", "db-watch"],
    )
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["spec"]["selector"] == loop["spec"]["selector"]["matchLabels"]
    (port,) = service["spec"]["ports"]
    assert [endpoint["port"] for endpoint in monitor["endpoints"]] == ["https", port["name"]]
    assert port["targetPort"] == pod_of(loop)["containers"][0]["ports"][0]["name"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("image.repository=", "Set image.repository"),
        ("webhook.failurePolicy=Maybe", "failurePolicy"),
        ("shards=0", "shards"),
        ("shards=2,split.enabled=true", "Give shards or split.enabled, not both"),
        ("replicaCount=3", "replicaCount"),
        ("tls.source=secret", "needs tls.secretName"),
        ("tls.secretName=mine", "needs tls.source=secret"),
        (
            "webhook.enabled=false,crds[0].metadata.name=a.b.c,crds[0].spec.conversion.strategy=Webhook",
            "a.b.c converts between its versions, which needs webhook.enabled",
        ),
    ],
)
def test_bad_values_are_refused_by_name(helm, values, message):
    assert message in helm("template", "db", CHART, *LEAST, f"--set={values}", fails=True)


def test_the_charts_version_is_hookops():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == hookop.__version__


KOPF_HANDLERS = """
import kopf

@kopf.on.startup()
def configure(settings, **_):
    settings.peering.standalone = True
    settings.admission.server = kopf.WebhookServer(port=1)
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix="db.test.example")

@kopf.on.create("test.example", "v1", "widgets")
@kopf.on.update("test.example", "v1", "widgets")
@kopf.on.delete("test.example", "v1", "widgets")
def note(reason, name, **_):
    print(f"<{reason} {name}>", flush=True)

@kopf.on.validate("test.example", "v1", "widgets", operations=["UPDATE"])
def frozen(**_):
    raise kopf.AdmissionError("frozen")
"""


def test_a_kopf_operator_runs_from_the_chart_and_its_validator_blocks_no_takeover(
    cluster, control_plane, helm, spawn, tmp_path
):
    (source := tmp_path / "handlers.py").write_text(KOPF_HANDLERS)
    printed = run_hookop("manifests", "--kopf", source, "-n", cluster.namespace)
    assert "Give --name" in printed.stderr
    (tmp_path / "values.yaml").write_text(printed.stdout)
    port = free_port()
    values = ["-f", tmp_path / "values.yaml", f"--set=image.repository=operator,service.port={port}"]
    assert "not both" in helm("template", "db", CHART, *values, "--set=split.enabled=true", fails=True)
    left_by_kopf = {
        "annotations": {"kopf.zalando.org/last-handled-configuration": '{"spec":{"size":1}}'},
        "finalizers": ["kopf.zalando.org/KopfFinalizerMarker"],
    }
    for name in ("edited", "deleted"):
        cluster.create("widgets", name, metadata=left_by_kopf, spec={"size": 2})
    cluster.delete("widgets", "deleted")

    helm("install", "db", CHART, *values)
    try:
        token = cluster.request("POST", cluster.url("serviceaccounts", "db", subresource="token"), {"spec": {}})
        user = {"token": token["status"]["token"]}
        kubeconfig = control_plane.write_kubeconfig(tmp_path / "k", user, namespace=cluster.namespace)
        arguments = pod_of(cluster.get("deployments", "db"))["containers"][0]["args"]
        listen = f"--listen={cluster.get('services', 'db')['spec']['clusterIP']}:{port}"
        operator = spawn(*arguments, listen, env={"KUBECONFIG": str(kubeconfig)}, cwd=tmp_path).wait_ready()
        assert cluster.get("leases", "hookop-default")["spec"]["holderIdentity"]
        cluster.wait_gone("widgets", "deleted")
        annotations = cluster.wait_converged("widgets", "edited")["metadata"]["annotations"]
        assert '"size":2' in annotations["kopf.zalando.org/last-handled-configuration"]
        assert "<update edited>" in operator.log and "<delete deleted>" in operator.log
        with pytest.raises(ApiError, match="frozen"):
            cluster.patch("widgets", "edited", spec={"size": 3})
        assert operator.stop() == 0 and "forbidden" not in operator.log
    finally:
        helm("uninstall", "db")


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ([], {"runAsUser": 65532, "runAsGroup": 65532}),
        (["--api-versions=security.openshift.io/v1"], {}),
        (["--api-versions=security.openshift.io/v1", "--set=podSecurityContext.runAsUser=7"], {"runAsUser": 7}),
    ],
)
def test_on_openshift_the_cluster_picks_the_ids_unless_they_are_given(helm, arguments, ids):
    chart = rendered(helm, "--set=split.enabled=true", *arguments)
    for name in ("db", "db-watch"):
        rest = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        assert pod_of(chart["Deployment", name])["securityContext"] == ids | rest


def test_a_release_whose_name_starts_with_a_digit_installs(cluster, helm):
    values = "--set=operatorName=digit,split.enabled=true"
    helm("install", "3scale", CHART, *LEAST, values)
    try:
        (service,) = [each["metadata"]["name"] for each in cluster.list("services")]
        arguments = pod_of(cluster.get("deployments", service))["containers"][0]["args"]
        assert f"--webhook-service={cluster.namespace}/{service}:443" in arguments
    finally:
        helm("uninstall", "3scale")


VERSIONED = """
import dataclasses, hookop

@dataclasses.dataclass
class Old:
    size: int

@dataclasses.dataclass
class New:
    gibibytes: int

versions = {"v1alpha1": Old, "v1": New} if BOTH else {"v1": New}
Volume = hookop.kind("charted.example", "Volume", versions)
hookop.on.change(Volume, id="provision")(lambda spec: spec.gibibytes)
if BOTH:
    hookop.on.convert(Volume, "v1alpha1", "v1")(lambda spec: New(spec.size))
    hookop.on.convert(Volume, "v1", "v1alpha1")(lambda spec: Old(spec.gibibytes))
"""


def test_the_chart_installs_a_crd_that_converts_and_an_upgrade_can_drop_a_version(
    cluster, control_plane, helm, spawn, tmp_path
):
    port, crd = free_port(), ("customresourcedefinitions", "volumes.charted.example")

    def release(*, both):
        (source := tmp_path / "handlers.py").write_text(VERSIONED.replace("BOTH", str(both)))
        printed = run_hookop("manifests", source, "--offline", "-n", cluster.namespace, "--name=versioned")
        assert printed.stderr == ""
        (tmp_path / "values.yaml").write_text(printed.stdout)
        helm(
            "upgrade",
            "--install",
            "db",
            CHART,
            "-f",
            tmp_path / "values.yaml",
            f"--set=image.repository=a,service.port={port}",
        )

    release(both=True)
    token = cluster.request("POST", cluster.url("serviceaccounts", "db", subresource="token"), {"spec": {}})["status"]
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "k", {"token": token["token"]}, namespace=cluster.namespace)
    arguments = pod_of(cluster.get("deployments", "db"))["containers"][0]["args"]
    listen = f"--listen={cluster.get('services', 'db')['spec']['clusterIP']}:{port}"
    operator = spawn(*arguments, listen, env={"KUBECONFIG": str(kubeconfig)}, cwd=tmp_path).wait_ready()
    cluster.create("volumes.v1alpha1.charted.example", "v", spec={"size": 3})
    assert cluster.wait_converged("volumes.charted.example", "v", operator="versioned")["status"]["provision"] == 3
    assert operator.stop() == 0 and "forbidden" not in operator.log and "differs" not in operator.log

    before = cluster.get(*crd)["spec"]
    release(both=True)
    assert cluster.get(*crd)["spec"] == before
    release(both=False)
    helm("uninstall", "db")
    assert [each["name"] for each in cluster.get(*crd)["spec"]["versions"]] == ["v1"]
    assert cluster.get("volumes.charted.example", "v")["spec"] == {"gibibytes": 3}
    cluster.delete(*crd)
