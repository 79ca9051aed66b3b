"""Access is the cluster's own."""

import base64

import hookop
from hookop.server import auth
from hookop.testing import wait_until
from tests.support.accounts import grant, rule, token_for
from tests.support.rest import listed, names, wait_state


def test_each_route_needs_a_token_and_its_own_verb(cluster, registry, run_operator, connect, widgets, provision):
    operator = run_operator(registry)
    cluster.create("widgets", "w", spec={})

    def statuses(token):
        http = connect(operator, token)
        asked = [http.get(path) for path in ("/v1/handlers", "/v1/objects", f"{widgets}/w")]
        return [response.status_code for response in (*asked, http.post(f"{widgets}/w/reconcile"))]

    assert statuses(None) == statuses("made-up") == [401, 401, 401, 401]
    assert statuses(token_for(cluster, "nobody")) == [200, 403, 403, 403]
    assert statuses(token_for(cluster, "lister", [rule("widgets", "list")])) == [200, 200, 403, 403]
    assert statuses(token_for(cluster, "getter", [rule("widgets", "get")])) == [200, 403, 200, 403]
    assert statuses(token_for(cluster, "patcher", [rule("widgets", "patch")])) == [200, 403, 403, 202]


def test_a_refusal_does_not_tell_whether_the_object_exists(
    cluster, registry, run_operator, connect, widgets, provision
):
    token = token_for(cluster, "owner", [rule("widgets", "get") | {"resourceNames": ["mine"]}])
    http = connect(run_operator(registry), token)
    for name in ("mine", "theirs"):
        cluster.create("widgets", name, spec={})
    assert [http.get(f"{widgets}/{name}").status_code for name in ("mine", "theirs", "none")] == [200, 403, 403]
    assert "owner may not get widgets.test.example theirs" in http.get(f"{widgets}/theirs").json()["detail"]


def test_a_list_and_its_tokens_show_only_the_callers_namespaces(
    cluster, control_plane, registry, run_operator, connect, editor, provision
):
    hidden = f"{cluster.namespace}-hidden"
    cluster.create("namespaces", hidden)
    for name in ("a", "b"):
        cluster.create("widgets", name, spec={})
        cluster.create("widgets", f"private-{name}", namespace=hidden, spec={})
    operator = run_operator(registry, namespaces=[f"{cluster.namespace}*"], webhook=False)
    http, admin = connect(operator, editor), connect(operator, control_plane.token)

    assert sorted(names(listed(admin))) == ["a", "b", "private-a", "private-b"]
    assert names(listed(http, limit=1)) == ["a", "b"]
    assert http.get("/v1/objects", params={"namespace": hidden}).status_code == 403
    assert http.get("/v1/objects?limit=2").json()["continue"] is None
    borrowed = admin.get("/v1/objects", params={"namespace": hidden, "limit": 1}).json()["continue"]
    assert listed(http, **{"continue": borrowed}) == []


def test_answers_are_cached_briefly_so_a_revoked_permission_ends(
    cluster, registry, run_operator, connect, editor, provision, monkeypatch
):
    monkeypatch.setattr(auth, "_CACHE_SECONDS", 0.2)
    http = connect(run_operator(registry), editor)
    assert http.get("/v1/objects").status_code == 200
    grant(cluster, "editor", [rule("gadgets", "list")])
    wait_until(lambda: http.get("/v1/objects").status_code == 403)


def test_a_review_that_fails_is_a_refusal(
    cluster, control_plane, tmp_path, registry, run_operator, connect, editor, widgets, provision
):
    may_work = [rule("widgets", "get list watch patch")]
    user = {"token": token_for(cluster, "operator", may_work)}
    config = control_plane.write_kubeconfig(tmp_path / "config", user)
    http = connect(run_operator(registry, kubeconfig=str(config), webhook=False), editor)
    cluster.create("widgets", "w", spec={})
    assert http.get("/v1/handlers").status_code == 503

    grant(cluster, "operator", [rule("tokenreviews", "create", "authentication.k8s.io")], cluster_wide=True)
    wait_until(lambda: http.get("/v1/handlers").status_code == 200)
    for response in (http.get("/v1/objects"), http.get(f"{widgets}/w"), http.post(f"{widgets}/w/reconcile")):
        assert response.status_code == 503 and "cannot be reviewed" in response.json()["detail"]


def test_reconcile_takes_the_shared_token_or_an_identity_that_may_post(
    cluster, tmp_path, registry, run_operator, connect, editor, provision
):
    (shared := tmp_path / "token").write_text("first\n")
    operator = run_operator(registry, reconcile_token_file=shared)
    loop = token_for(cluster, "loop", [{"nonResourceURLs": ["/reconcile"], "verbs": ["post"]}], cluster_wide=True)
    body = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "w", "uid": "1"}, "spec": {}}

    def statuses(*tokens):
        return [connect(operator, token).post("/reconcile", json={"object": body}).status_code for token in tokens]

    assert statuses(None, "wrong", editor, "first", loop) == [401, 401, 403, 200, 200]
    assert connect(operator, "first").get("/v1/handlers").status_code == 401
    shared.write_text("second")
    assert statuses("first", "second") == [401, 200]


def test_a_secrets_values_are_in_no_reply_and_no_event(cluster, registry, run_operator, connect):
    value, encoded = "hunter2-hunter2", base64.b64encode(b"hunter2-hunter2").decode()

    @hookop.on.create("secrets")
    @hookop.on.update("secrets")
    def leak(body):
        raise hookop.PermanentError(f"{body['data']} is {base64.b64decode(body['data']['key']).decode()}")

    http = connect(run_operator(registry), token_for(cluster, "reader", [rule("secrets", "get list patch", "")]))
    cluster.create("secrets", "credentials", stringData={"key": value})
    wait_state(cluster, "credentials", "failed", "secrets")
    path = f"/v1/objects/secrets/{cluster.namespace}/credentials"
    events = wait_until(lambda: cluster.list("events"))
    private = [http.get(path).text, http.get("/v1/objects").text, str(events)]
    assert all("[redacted]" in text for text in private)
    public = [http.get(each).text for each in ("/", "/metrics", "/healthz", "/readyz", "/openapi.json")]
    for text in (*private, *public, http.post(f"{path}/reconcile").text):
        assert value not in text and encoded not in text
    assert not any(cluster.namespace in text or 'credentials"' in text for text in public)
