"""Each mistake gets one clear message."""

import json
import socket
import textwrap

import httpx
import pytest

import hookop
from hookop.local.processes import free_port
from tests.support.accounts import rule, token_for
from tests.support.processes import run_hookop

FINE = '@hookop.on.create("widgets")\ndef fine(): pass'


@pytest.fixture
def refuse(tmp_path):
    """Run `hookop run` on this source, expect it to refuse, and return its message."""

    def run(source, *flags):
        (file := tmp_path / "operator.py").write_text(f"import hookop\n{textwrap.dedent(source)}")
        done = run_hookop("run", file, "--quiet", "--standalone", "--listen", "127.0.0.1:0", *flags)
        assert done.returncode == 1
        assert done.stderr.startswith("Error: ") and "Traceback" not in done.stderr, done.stderr
        return done.stderr

    return run


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import nowhere", ["Cannot import", 'operator.py", line 2', "No module named 'nowhere'"]),
        ("def broken(:", ["Cannot import", "line 2", "SyntaxError"]),
        (f"{FINE}\n{FINE}", ["have the id 'fine'", "operator.py:2", "operator.py:4"]),
        ('@hookop.on.create("widgets")\ndef typo(spce): pass', ["typo", "'spce'", "Did you mean 'spec'?"]),
        ("@hookop.on.create\ndef bare(): pass", ["bare", "needs a resource"]),
        ("", ["No handler is declared"]),
    ],
    ids=["import", "syntax", "one id", "argument", "no parentheses", "empty"],
)
def test_a_mistake_in_the_handler_file_is_named(refuse, source, expected):
    message = refuse(source)
    assert [text for text in expected if text not in message] == []


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: hookop.on.create("widgets", lables={}), "no option 'lables'. Did you mean 'labels'?"),
        (lambda: hookop.on.create()(print), "name a resource"),
        (lambda: hookop.on.field("widgets")(lambda: 0), "needs field="),
        (lambda: hookop.on.update("widgets", new=1)(lambda: 0), "need field="),
        (lambda: hookop.on.update("widgets", field="spec..a")(lambda: 0), "is not a field path"),
        (lambda: hookop.on.update("widgets", retries="3")(lambda: 0), "retries= must be a number"),
        (lambda: hookop.on.create("widgets", labels={"tier": 1})(lambda: 0), "'tier' can never be 1"),
        (lambda: hookop.register(lambda: 0), "works only inside"),
    ],
)
def test_a_mistake_in_a_decorator_is_named(declare, message):
    with pytest.raises(hookop.OperatorError) as raised:
        declare()
    assert message in str(raised.value)


def test_an_unreachable_cluster_is_named(refuse, control_plane, tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    config = control_plane.write_kubeconfig(tmp_path / "config", {"token": "t"}, server=server)
    assert f"Cannot reach the cluster at {server}" in refuse(FINE, "--kubeconfig", config)


def test_missing_permissions_are_named_together(refuse, control_plane, cluster, tmp_path):
    token = token_for(cluster, "operator", [rule("widgets", "get list")])
    config = control_plane.write_kubeconfig(tmp_path / "config", {"token": token})
    message = refuse(FINE, "--kubeconfig", config, "-n", cluster.namespace)
    assert f"lacks permission to: watch, patch widgets.test.example in namespace {cluster.namespace}" in message


@pytest.mark.parametrize(
    ("kubeconfig", "message"),
    [(None, "There is no kubeconfig at"), ("a: [", "Cannot use the kubeconfig"), ("", "Cannot use the kubeconfig")],
)
def test_a_kubeconfig_that_cannot_be_used_is_named(registry, run_operator, tmp_path, kubeconfig, message):
    if kubeconfig is not None:
        (tmp_path / "config").write_text(kubeconfig)
    with pytest.raises(hookop.OperatorError, match=message):
        run_operator(registry, kubeconfig=str(tmp_path / "config"))


def test_an_unknown_token_is_named(control_plane, registry, run_operator, tmp_path):
    config = control_plane.write_kubeconfig(tmp_path / "config", {"token": "wrong"})
    with pytest.raises(hookop.OperatorError, match="does not accept these credentials: 401"):
        run_operator(registry, kubeconfig=str(config))


def test_a_port_in_use_is_named(registry, run_operator):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(hookop.OperatorError, match="Cannot listen on"):
        run_operator(registry, listen=f"127.0.0.1:{taken.getsockname()[1]}")


def test_a_webhook_that_the_api_server_cannot_reach_is_named(registry, run_operator, monkeypatch):
    monkeypatch.setattr("hookop.admission.registration._PROBE_SECONDS_BY_URL", 2)
    hookop.on.create("widgets")(lambda: None)
    with pytest.raises(hookop.OperatorError, match="does not reach the webhook at https://"):
        run_operator(registry, webhook_url=f"https://127.0.0.1:{free_port()}")


@pytest.fixture
def http(registry, run_operator, tmp_path):
    hookop.on.create("widgets", id="hello")(lambda name: f"hello {name}")
    (tmp_path / "token").write_text("shared\n")
    operator = run_operator(registry, reconcile_token_file=tmp_path / "token")
    with httpx.Client(base_url=operator.url, verify=operator.ssl_context(), timeout=60) as client:
        yield client


def review(**request):
    return json.dumps({"request": {"uid": "1", "operation": "UPDATE", **request}})


def test_a_malformed_review_gets_a_4xx(http):
    thing = {"metadata": {}}
    bodies = [
        "",
        b"\xff",
        "[]",
        "[" * 100_000,
        '{"request": null}',
        review(operation=["CREATE"]),
        review(object=thing),
        review(object="text", oldObject=thing),
        review(object={"metadata": []}, oldObject=thing),
        review(object=thing, oldObject={"metadata": {"annotations": {"hookop.dev/seq": 1}}}),
        review(object={"metadata": {"labels": [1]}}, oldObject=thing),
        review(object=thing, oldObject={"metadata": {"finalizers": 1}}),
    ]
    codes = [http.post("/admission/stamp", content=body).status_code for body in bodies]
    assert codes == [400, 400, 422, 400, *[422] * 8]


def test_a_body_over_32_mib_is_refused_before_it_is_sent(http):
    context = http._transport._pool._ssl_context
    with context.wrap_socket(
        socket.create_connection(("127.0.0.1", http.base_url.port)), server_hostname="localhost"
    ) as raw:
        raw.sendall(b"POST /admission/stamp HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % (32 * 2**20 + 1))
        assert raw.recv(100).startswith(b"HTTP/1.1 413")


def test_a_chunked_body_is_cut_off_at_32_mib(http):
    response = http.post("/admission/stamp", content=iter([b" " * 2**20] * 32 + [b"{}"]))
    assert response.status_code == 413


def test_reconcile_takes_the_shared_token_or_an_identity_that_may_post_there(http, cluster):
    body = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "made-up", "uid": "1"}}

    def post(token, content=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return http.post("/reconcile", json=content or {"object": body}, headers=headers)

    allowed = token_for(cluster, "loop", [{"nonResourceURLs": ["/reconcile"], "verbs": ["post"]}], cluster_wide=True)
    tokens = [None, "wrong", token_for(cluster, "nobody"), "shared", allowed]
    assert [post(token).status_code for token in tokens] == [401, 401, 403, 200, 200]
    assert "hookop.dev/progress" in post("shared").json()["annotations"]
    unknown = post("shared", {"object": body | {"kind": "Stranger"}})
    assert unknown.status_code == 422 and "Stranger" in unknown.text
    assert post("shared", {"object": {"metadata": {}}}).status_code == 422
