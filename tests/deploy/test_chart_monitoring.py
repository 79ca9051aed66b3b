"""The chart's dashboard, alerts and tracing values."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import hookop
from hookop.local.binaries import installed
from hookop.local.processes import free_port
from hookop.testing import wait_until
from tests.support.rest import metric

CHART = Path(__file__).parents[2] / "charts/hookop"
BOTH = "--set=dashboard.enabled=true,prometheusRule.enabled=true"
# Prometheus adds these to what it scrapes.
OF_THE_TARGET = {"namespace", "job", "pod"}
SELECTOR = re.compile(r"(\w+)\{(.*?)\}")
MATCHER = re.compile(r'(\w+)(=~|!=|=)"(.*?)"')
GROUPING = re.compile(r"(?:by|on) \((.*?)\)")
FUNCTIONS = {"absent", "and", "histogram_quantile", "increase", "max", "or", "rate", "sum", "vector"}


def template(*arguments):
    helm = installed("helm", "kubernetes-helm") / "helm"
    least = ["--set=image.repository=operator,handlers.files={handlers.py}", "--namespace=operators"]
    return subprocess.run([helm, "template", "db", CHART, *least, *arguments], capture_output=True, text=True)


def rendered(*arguments):
    done = template(*arguments)
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each}


def alerts(chart):
    return {rule["alert"]: rule for rule in chart["PrometheusRule", "db"]["spec"]["groups"][0]["rules"]}


def dashboard(chart):
    (text,) = chart["ConfigMap", "db-operators-dashboard"]["data"].values()
    return json.loads(text)


def queries(chart):
    """Each query, with the labels that its legend or its alert's texts show."""
    for rule in alerts(chart).values():
        yield rule["expr"], set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"])))
    for panel in dashboard(chart)["panels"]:
        for target in panel.get("targets", ()):
            yield target["expr"], set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
    variable = dashboard(chart)["templating"]["list"][1]["query"]
    series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable).groups()
    yield f"max by ({label}) ({series})", set()


def test_every_metric_label_and_value_is_one_that_the_services_expose(
    cluster, registry, services, provision, connect, replica
):
    sharded = replica(hookop.OperatorRegistry(), name="sharded", shards=2, wait=False)
    server = services.serve(registry)
    loop = services.watch("--listen", address := f"127.0.0.1:{free_port()}").wait_ready()
    cluster.create("widgets", "w")
    http = connect(server)
    wait_until(lambda: metric(http, "hookop_convergence_seconds_count"), "a change to be handled")
    exposed = defaultdict(lambda: defaultdict(set))
    for text in (
        http.get("/metrics").text,
        wait_until(lambda: "hookop_shard_held" in (page := connect(sharded).get("/metrics").text) and page),
        httpx.get(f"https://{address}/metrics", verify=False, trust_env=False).text,
    ):
        for sample in (sample for family in text_string_to_metric_families(text) for sample in family.samples):
            labels = exposed[sample.name]
            for label, value in sample.labels.items():
                labels[label].add(value)
    assert loop.stop() == 0

    used = set()
    for query, shown in (q for v in ("split.enabled=true", "shards=2") for q in queries(rendered(BOTH, f"--set={v}"))):
        groups = [set(each.split(", ")) for each in GROUPING.findall(query)]
        assert shown <= (groups[0] if groups else set()), query
        assert (
            set(re.findall(r"[a-z_]+", re.sub(r"\[.*?\]", "", GROUPING.sub("", SELECTOR.sub("", query))))) <= FUNCTIONS
        )
        for name, matchers in SELECTOR.findall(query):
            used.add(name)
            assert name in exposed, query
            assert re.match(r'namespace="operators", job=~"db(\|db-watch)?"', matchers), query
            assert set().union(*groups) <= exposed[name].keys() | OF_THE_TARGET, query
            for label, _, values in MATCHER.findall(matchers)[2:]:
                assert label in exposed[name], query
                assert values == "$resource" or set(values.split("|")) <= exposed[name][label], query
    assert {"hookop_handlers_running", "hookop_handler_longest_running_seconds"} <= used


def test_the_jobs_are_the_services_and_the_api_server_takes_the_dashboard(cluster):
    chart = rendered(BOTH, "--set=split.enabled=true,serviceMonitor.enabled=true,dashboard.namespace=default")
    jobs = re.search(r'job=~"(.*?)"', alerts(chart)["HookopNoLeader"]["expr"])[1]
    assert set(jobs.split("|")) == {name for kind, name in chart if kind == "Service"}
    manifest, url = chart["ConfigMap", "db-operators-dashboard"], "/api/v1/namespaces/default/configmaps"
    taken = cluster.request("POST", url, manifest, query={"dryRun": "All", "fieldValidation": "Strict"})
    assert taken["metadata"]["labels"]["grafana_dashboard"] == "1"
    places = [panel["gridPos"] for panel in dashboard(chart)["panels"]]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert len(cells) == len(set(cells)) == 24 * (1 + max(y for _, y in cells))


def test_all_is_off_by_default():
    chart = rendered("--set=split.enabled=true")
    assert {kind for kind, _ in chart}.isdisjoint({"PrometheusRule", "ConfigMap"})
    assert "OTEL_" not in str(chart)


def test_values_change_the_alerts():
    chosen = "behindSeconds=2000000", "failureRatio=0.9", "disabled={HookopQueueBacklog}", "alertLabels.severity=page"
    chart = rendered(BOTH, '--set=metricsSelector=app="db"', *(f"--set=prometheusRule.{each}" for each in chosen))
    rules = alerts(chart)
    assert (
        rules["HookopObjectsBehind"]["expr"] == 'max by (resource) (hookop_oldest_behind_seconds{app="db"}) > 2000000'
    )
    assert rules["HookopHandlerFailing"]["expr"].endswith("> 0.9")
    assert rules["HookopNoLeader"]["labels"] == {"severity": "page", "namespace": "operators", "operator": "default"}
    assert rules.keys().isdisjoint({"HookopQueueBacklog", "HookopLoopNoLeader", "HookopShardNotHeld"})
    assert all(rule["annotations"].keys() == {"summary", "description"} for rule in rules.values())
    assert not any("job=" in query for query, _ in queries(chart))
    assert "HookopNoLeader" not in alerts(rendered(BOTH, "--set=replicas=0"))


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("prometheusRule.disabled={HookopTypo}", "there is no alert HookopTypo"),
        ("prometheusRule.for=5", "for"),
        ("prometheusRule.failureRatio=50", "failureRatio"),
        ("tracing.endpoint=collector:4318", "endpoint"),
    ],
)
def test_a_bad_value_is_refused(value, named):
    done = template(BOTH, f"--set={value}")
    assert done.returncode and named in done.stderr


def test_the_tracing_variables_reach_both_services_and_env_only_the_handlers():
    values = "split.enabled=true,tracing.endpoint=http://$(NODE):4318,tracing.env[0].name=NODE,env[0].name=PASSWORD"
    chart = rendered(f"--set={values}")
    tracing = [{"name": "NODE"}, {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://$(NODE):4318"}]
    for name, expected in (("db", [*tracing, {"name": "PASSWORD"}]), ("db-watch", tracing)):
        assert chart["Deployment", name]["spec"]["template"]["spec"]["containers"][0]["env"] == expected
