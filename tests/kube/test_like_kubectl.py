"""kubectl and hookop are given the same kubeconfigs and the same manifests."""

import json
import os
import subprocess

import pytest
import yaml

from hookop.errors import OperatorError
from hookop.kube.credentials import DefaultLogin
from hookop.kube.errors import KubeError
from hookop.local.processes import free_port
from hookop.testing import Cluster
from hookop.tls.certificates import new_authority
from tests.support.crds import crd
from tests.support.kubeconfigs import SECRET, b64, plugin, script, whoami, write


def kubectl(site, *arguments):
    command = [site.binaries / "kubectl", f"--cache-dir={site.kubeconfig.parent}/cache", *arguments]
    # With no usable context, kubectl would otherwise try whatever listens on port 8080.
    environment = os.environ | {"KUBERNETES_MASTER": f"http://127.0.0.1:{free_port()}"}
    return subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )


def accepted(site):
    """Each case is the user to expect, and files. Those named *.yaml make up KUBECONFIG."""
    config, alice, bob, olga = site.config, *site.tokens.values()
    prod = config({"token": bob}, name="prod", namespace="prod")
    certificate, key = site.carol.certificate, site.carol.key
    pair = {"client-certificate-data": b64(certificate), "client-key-data": b64(key)}
    no_ca = {"certificate-authority-data": None}
    by_name = {"server": site.url.replace("127.0.0.1", "localhost"), "tls-server-name": "api.test.example"}
    acting = {"as": "eve", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/scope": ["c", "d"]}}
    oidc = {"name": "oidc", "config": {"client-id": "c", "idp-issuer-url": site.url, "id-token": olga}}
    beta = "client.authentication.k8s.io/v1beta1"
    variables = {"args": [bob[:9]], "env": [{"name": "REST", "value": bob[9:]}]}
    return {
        "the first current-context": ("alice", {"a.yaml": config(namespace="dev"), "b.yaml": prod}),
        "empty and missing files": ("bob", {"a.yaml": "", "b.yaml": None, "c.yaml": "# no\n", "d.yaml": prod}),
        "a context from a later file": ("bob", {"a.yaml": "current-context: prod", "b.yaml": config(), "c.yaml": prod}),
        "the first user, whole": ("alice", {"a.yaml": config(), "b.yaml": config({"token": bob, "as": "eve"})}),
        "impersonation": ("eve", {"a.yaml": config({"token": alice} | acting)}),
        "nulls": ("alice", {"a.yaml": config({"token": alice, "exec": None, "as": None, "auth-provider": None})}),
        "JSON with tabs": ("alice", {"a.yaml": json.dumps(config(), indent="\t")}),
        "Windows": ("alice", {"a.yaml": yaml.safe_dump(config()).replace("\n", "\r\n").encode("utf-8-sig")}),
        "tokenFile over token": ("bob", {"a.yaml": config({"token": alice, "tokenFile": "t"}), "t": f"{bob}\n"}),
        "token for a lost tokenFile": ("alice", {"a.yaml": config({"token": alice, "tokenFile": "t"})}),
        "an unknown field": ("alice", {"a.yaml": config({"token": alice, "As": "eve"})}),
        "certificate data": ("carol", {"a.yaml": config(pair, {"disable-compression": True})}),
        "paths beside their file": (
            "carol",
            {
                "a.yaml": "current-context: dev",
                "in/b.yaml": config(
                    {"client-certificate": "c", "client-key": "../k"}, no_ca | {"certificate-authority": "ca"}
                ),
                "in/c": certificate,
                "in/ca": site.authority,
                "k": key,
            },
        ),
        "insecure": ("alice", {"a.yaml": config(None, no_ca | {"insecure-skip-tls-verify": True})}),
        "tls-server-name": ("alice", {"a.yaml": config(None, by_name)}),
        "a trailing slash": ("alice", {"a.yaml": config(None, {"server": f"{site.url}/"})}),
        "a plugin beside its file": ("bob", {"in/a.yaml": config(plugin()), "in/login.sh": script({"token": bob})}),
        "args and env": ("bob", {"a.yaml": config(plugin(**variables)), "login.sh": script({"token": "$1$REST"})}),
        "v1beta1": (
            "bob",
            {
                "a.yaml": config(plugin(apiVersion=beta, interactiveMode=None)),
                "login.sh": script({"token": bob}, version=beta),
            },
        ),
        "a plugin's certificate": (
            "carol",
            {
                "a.yaml": config(plugin()),
                "login.sh": script({"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}),
            },
        ),
        "token over exec": (
            "alice",
            {"a.yaml": config({"token": alice} | plugin()), "login.sh": script({"token": bob})},
        ),
        "certificate over exec": ("carol", {"a.yaml": config(pair | plugin()), "login.sh": "#!/bin/sh\nexit 1"}),
        "oidc": ("olga", {"a.yaml": config({"auth-provider": oidc})}),
    }


def refused(site):
    """Each case is what hookop's message must name, the kubeconfig, and perhaps login.sh."""
    config, token = site.config, site.tokens["alice"]
    certificate, twice = {"client-certificate-data": b64(site.carol.certificate)}, config()
    twice["users"] *= 2
    return {
        "bad YAML": ("line 2", f"users:\n- user: {{token: {token}]"),
        "an alias": ("line 1", f"token: *{token}"),
        "only a token": ("must be a mapping", token),
        "another kind": ("kind Config", config() | {"kind": "Secret"}),
        "no such context": ("no context 'gone'", config() | {"current-context": "gone"}),
        "one name twice": ("more than one user 'dev'", twice),
        "a wrong type": ("user[dev].token must be a string", config({"token": [token]})),
        "a token in two lines": ("Authorization", config({"token": f"{token}\n{token}"})),
        "a token as a path": ("tokenFile", config({"tokenFile": token})),
        "token and password": ("not both", config({"token": token, "username": "u", "password": SECRET})),
        "groups with no user": ("as-groups needs", config({"token": token, "as-groups": ["a"]})),
        "no key": ("needs client-key", config(certificate)),
        "a key not in base64": ("client-key-data", config(certificate | {"client-key-data": f"-{SECRET}"})),
        "two CAs": ("not both", config(None, {"certificate-authority": "config.yaml"})),
        "a CA and insecure": ("insecure-skip-tls-verify", config(None, {"insecure-skip-tls-verify": True})),
        "another CA": ("verify failed", config(None, {"certificate-authority-data": b64(new_authority().certificate)})),
        "another name": ("mismatch", config(None, {"tls-server-name": "other.test.example"})),
        "a proxy's scheme": ("proxy-url", config(None, {"proxy-url": f"ftp://u:{SECRET}@127.0.0.1"})),
        "gcp": ("auth-provider 'gcp'", config({"auth-provider": {"name": "gcp", "config": {"access-token": token}}})),
        "no plugin": ("Ask Ann", config(plugin(installHint="Ask Ann"))),
        "a plugin that fails": ("code 3", config(plugin()), f"#!/bin/sh\necho {token}\nexit 3"),
        "a bare token": ("other than an ExecCredential", config(plugin()), f"#!/bin/sh\necho {token}"),
        "another version": ("exec.apiVersion", config(plugin()), script({"token": token}, version="v2")),
        "half a pair": ("clientKeyData", config(plugin()), script({"token": token, "clientKeyData": SECRET})),
        "no terminal": ("not a terminal", config(plugin(interactiveMode="Always")), script({"token": token})),
    }


@pytest.fixture
def lay_out(tmp_path_factory, monkeypatch):
    def lay_out(files):
        folder = tmp_path_factory.mktemp("home")
        for name, content in files.items():
            if content is not None:
                write(folder / name, content)
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(folder / name) for name in files if ".yaml" in name))
        return folder

    return lay_out


def test_both_sign_in_as_the_same_user(site, lay_out, subtests, caplog):
    for case, (expected, files) in accepted(site).items():
        with subtests.test(case):
            lay_out(files)
            theirs = kubectl(site, "auth", "whoami", "-ojson")
            assert theirs.returncode == 0, theirs.stderr
            user, _ = whoami(DefaultLogin())
            assert user == json.loads(theirs.stdout)["status"]["userInfo"] and user["username"] == expected
    assert SECRET not in caplog.text


def test_both_refuse_the_same_kubeconfigs_and_hookop_names_the_cause_but_no_credential(site, lay_out, subtests, capfd):
    for case, (cause, config, *plugins) in refused(site).items():
        with subtests.test(case):
            lay_out({"config.yaml": config} | dict.fromkeys(["login.sh"] * len(plugins), *plugins))
            assert kubectl(site, "auth", "whoami").returncode
            with pytest.raises((OperatorError, KubeError)) as caught:
                whoami(DefaultLogin())
            assert cause in str(caught.value) and SECRET not in f"{caught.value}{capfd.readouterr()}"


def test_both_take_the_namespace_of_the_named_context(site, lay_out):
    lay_out({"a.yaml": site.config(), "b.yaml": site.config(name="prod", namespace="shop")})
    assert 'namespaces "shop" not found' in kubectl(site, "--context=prod", "create", "configmap", "c").stderr
    assert whoami(DefaultLogin(context="prod"))[1] == "shop"


def test_both_tell_a_plugin_the_same(site, lay_out):
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}]
    cluster = {"extensions": extensions, "tls-server-name": "api.test.example"}
    note = script({"token": site.tokens["bob"]}, first='echo $KUBERNETES_EXEC_INFO >> "$0.told"')
    folder = lay_out({"a.yaml": site.config(plugin(provideClusterInfo=True), cluster), "login.sh": note})
    kubectl(site, "auth", "whoami")
    whoami(DefaultLogin())
    theirs, ours = map(json.loads, (folder / "login.sh.told").read_text().splitlines())
    assert ours == theirs and ours["spec"]["cluster"]["config"] == {"audience": "x"}


WORDS = """22:22 0o755 0755 089 0x1F -0b11 1_000 _1 +1 -0 1e3 1E-3 1.0 .5 1. 1.2.3 1e999 9223372036854775807
18446744073709551615 123456789012345678901234567890 y n Y No yEs on OFF ~ Null nULL = << 2030-01-02 2030-01-02T03:04:05Z
'1' "no" 190:20:30.15 - ! 0x 0_8"""
HEAD = "apiVersion: test.example/v1\nkind: Sample\n"
SAMPLE = {"apiVersion": "test.example/v1", "kind": "Sample"}
MANIFESTS = {
    "words.yaml": f"{HEAD}metadata: {{name: words}}\nspec:\n  all:\n"
    + "".join(f"  - {word}\n" for word in WORDS.split()),
    "keys.yml": f"{HEAD}metadata: {{name: keys}}\nspec: {{8080: web, 0x10: a, on: b, n: c, 1.5: d, op: =, =: e}}",
    "tags.yaml": f"{HEAD}metadata: {{name: tags}}\nspec: {{a: !!str 1, b: !!int '2', c: !!binary aGk=, d: !Own 3}}",
    "merges.yaml": f"""{HEAD}metadata:
  name:\tmerges
  namespace: ""
spec:
  one: &a {{p: 1, q: 1}}
  two: &b {{p: 2, r: 2}}
  both: {{q: 0, <<: [*a, *b], r: 3}}
  again: &a 4
  last: *a
---
# nothing
---
{HEAD}metadata: {{name: second, namespace: null}}
spec:
  text: |
    größer
""",
    "tabs.json": json.dumps(SAMPLE | {"metadata": {"name": "tabs"}, "spec": {"face": "😀/", "n": 1.0}}, indent="\t"),
    "stream.json": "\n".join(json.dumps(SAMPLE | {"metadata": {"name": name}, "spec": {}}) for name in ("s1", "s2")),
    "typed.yaml": "apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: item}\n  data: {ports: 22:22}\n",
    "list.yaml": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [SAMPLE | {"metadata": {"name": "in"}}]}),
    "notes.txt": "not a manifest",
    "below/skipped.yaml": f"{HEAD}metadata: {{name: skipped}}",
}


def test_both_store_the_same_from_a_folder_of_manifests(site, lay_out):
    folder = lay_out(MANIFESTS)
    with Cluster(site.kubeconfig, "ours") as cluster:
        cluster.apply(crd("Sample"))
        for namespace in ("ours", "theirs"):
            cluster.create("namespaces", namespace)
        done = kubectl(site, f"--kubeconfig={site.kubeconfig}", "apply", "--server-side", "-ntheirs", "-f", folder)
        assert done.returncode == 0, done.stderr
        cluster.apply(folder)
        ours, theirs = (
            {
                each["metadata"]["name"]: each.get("spec") or each.get("data")
                for kind in ("samples", "configmaps")
                for each in cluster.list(kind, namespace=namespace)
            }
            for namespace in ("ours", "theirs")
        )
    assert json.dumps(ours, indent=1) == json.dumps(theirs, indent=1)  # as text, where true is not 1
    assert len(ours) == 10 and ours["words"]["all"][:2] == ["22:22", 0o755]
