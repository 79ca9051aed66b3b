"""What `import kopf` gives, held against what real kopf says of itself."""

import dataclasses
import importlib.util
import json
import subprocess
import sys

import pytest
import typer

import hookop
from hookop.compat import kopf, translation
from hookop.compat.flags import Flags, command
from hookop.compat.kopf.testing import KopfRunner
from hookop.compat.notices import accepting
from hookop.compat.servers import reached, served_as
from hookop.compat.settings import without_effect
from hookop.options import Options
from hookop.testing import wait_until
from tests.support.kopf_env import kopf_program
from tests.support.processes import run_hookop

LONG_IDS = ["short", "a/b<c>", "x" * 46, "x" * 47, "y" * 63, "parent/" + "z" * 70]
REPLICA_SET = {"kind": "ReplicaSet", "metadata": {"ownerReferences": [{"kind": "Deployment"}]}}

DESCRIBE = """
import inspect, json, sys, kopf, kopf.cli
ids, body = json.loads(sys.argv[1])
settings, storage = kopf.OperatorSettings(), kopf.AnnotationsProgressStorage()
keywords = lambda fn: [p.name for p in inspect.signature(fn).parameters.values() if p.kind is p.KEYWORD_ONLY]
print(json.dumps({
    "names": kopf.__all__,
    "decorators": {n: keywords(f) for n, f in vars(kopf.on).items() if inspect.isfunction(f) and n[0] != "_"},
    "settings": {name: [n for n in dir(group) if n[0] != "_"] for name, group in vars(settings).items()},
    "flags": [flag for each in kopf.cli.run.params for flag in each.opts + each.secondary_opts if flag[0] == "-"],
    "storages": {n: [a for a in dir(c) if a[0] != "_"] for n, c in vars(kopf).items() if n.endswith("Storage")},
    "keys": [list(storage.make_keys(key, body=owner)) for key in ids for owner in (None, kopf.Body(body))],
}))
"""


@pytest.fixture(scope="module")
def real():
    python = kopf_program().with_name("python")
    return json.loads(subprocess.check_output([python, "-c", DESCRIBE, json.dumps([LONG_IDS, REPLICA_SET])]))


def test_every_public_name_imports_under_pytest_with_kopf_not_installed(real, tmp_path):
    assert importlib.util.find_spec("kopf") is None
    (tmp_path / "test_it.py").write_text(f"""
import pytest, hookop, kopf, kopf.on, kopf.testing
from kopf import {", ".join(real["names"])}
from kopf.testing import KopfRunner
from kopf._cogs.structs.bodies import Body as PrivateBody

def test_it():
    assert kopf.on.create is hookop.on.create and PrivateBody is hookop.Body
    with pytest.raises(AttributeError, match="one of kopf's internals"):
        kopf._cogs.structs.bodies.Hidden
""")
    pytest_ = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "hookop.compat.as_kopf", "-q"]
    done = subprocess.run(pytest_, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_each_decorator_takes_all_of_kopfs_options(real):
    decorators = {name: options for name, options in real["decorators"].items() if name != "register"}
    assert len(decorators) > 12
    for name, options in decorators.items():
        getattr(kopf.on, name)(**dict.fromkeys(options))  # an unknown option is refused here


def test_every_setting_of_kopfs_is_known(real):
    settings = kopf.OperatorSettings()
    for group, names in real["settings"].items():
        assert set(names) <= {each.name for each in dataclasses.fields(getattr(settings, group))}, group


def test_every_flag_of_kopf_run_is_taken(real):
    taken = typer.main.get_command(command(Flags)).params
    assert {flag for each in taken for flag in (*each.opts, *each.secondary_opts)} >= set(real["flags"])


def test_flags_come_from_kopfs_environment_variables_too(monkeypatch):
    for name, value in {"NAMESPACE": "a", "LIVENESS_ENDPOINT": "http://:1", "STANDALONE": "true"}.items():
        monkeypatch.setenv(f"KOPF_RUN_{name}", value)
    flags = command(Flags)(["-n", "b"], standalone_mode=False)
    assert (flags.namespaces, flags.liveness_endpoint, flags.standalone) == (["b", "a"], "http://:1", True)


def test_long_ids_and_replica_sets_are_looked_up_under_kopfs_keys(real):
    storage = kopf.AnnotationsProgressStorage()
    assert [storage.make_keys(key, body=body) for key in LONG_IDS for body in (None, REPLICA_SET)] == real["keys"]


def test_storages_have_every_method_that_a_subclass_may_call(real):
    assert "make_v2_key" in real["storages"]["AnnotationsProgressStorage"]
    for name, attributes in real["storages"].items():
        assert set(attributes) <= set(dir(getattr(kopf, name))), name


def test_only_settings_that_were_changed_in_vain_are_named():
    settings = kopf.OperatorSettings()
    assert list(without_effect(settings)) == []
    settings.execution.max_workers = settings.watching.chunk_size = 5
    settings.batching.error_delays = iter([1])
    settings.peering.enabled = False
    assert {name for name, _ in without_effect(settings)} == {
        "settings.queueing.error_delays",
        "settings.peering.enabled",
    }


@pytest.mark.parametrize(
    ("server", "client", "expected"),
    [
        (None, None, (60, None)),
        (600, 660, (600, 660)),
        (None, 60, (55, 60)),
        (600, 4, (2, 4)),
        (300, None, (300, None)),
    ],
)
def test_the_server_ends_a_quiet_watch_before_the_client_gives_up_on_it(server, client, expected):
    settings = kopf.OperatorSettings()
    settings.watching.server_timeout, settings.watching.client_timeout = server, client
    translation.translate(settings)
    assert (settings.watching.server_timeout, settings.watching.client_timeout) == expected


def test_settings_with_another_name_here_take_effect():
    settings = kopf.OperatorSettings()
    settings.queueing.worker_limit, settings.watching.chunk_size, settings.watching.connect_timeout = 3, 4, 5
    settings.networking.request_timeout = None
    translation.translate(settings)
    assert (settings.execution.concurrency, settings.watching.page_size) == (3, 4)
    assert (settings.networking.connect_timeout, settings.networking.request_timeout) == (5, 30)


def test_all_selectors_that_name_a_kind_apply_to_its_watch():
    watching = kopf.OperatorSettings().watching
    watching.label_selectors.update({("v1", "pods"): "a=b", kopf.EVERYTHING: "c", "secrets": "d"})
    watching.field_selectors["pods"] = "spec.nodeName=n"
    pods = hookop.Resource("", "v1", "pods", verbs=frozenset({"list", "watch"}))
    assert translation.watch_query(watching, pods) == {"labelSelector": "a=b,c", "fieldSelector": "spec.nodeName=n"}


def test_operators_with_different_prefixes_get_different_valid_names():
    def name(prefix):
        persistence = kopf.OperatorSettings().persistence
        persistence.progress_storage = kopf.SmartProgressStorage(prefix=prefix)
        return Options(name=translation.name_for(persistence)).name

    assert (name("kopf.zalando.org"), name("db.example.com")) == ("default", "db-example-com")
    assert name("a" * 50 + ".example.com") != name("a" * 50 + ".example.org")


def test_a_webhook_server_says_where_to_listen_unless_a_flag_does(tmp_path):
    server = kopf.WebhookK3dServer(port=8443)
    options = reached(server, served_as(server, Options(), tmp_path))
    assert (options.listen, options.webhook_url) == ("0.0.0.0:8443", "https://host.k3d.internal:8443")
    flagged = Options(listen="127.0.0.1:1", webhook_service="a/b")
    assert reached(server, served_as(server, flagged, tmp_path)) == flagged


def test_a_tunnel_is_accepted_with_a_warning_that_names_its_replacement(tmp_path, caplog):
    assert served_as(kopf.WebhookNgrokTunnel(token="hidden"), Options(), tmp_path) == Options()
    [message] = caplog.messages
    assert "--webhook-url" in message and "hidden" not in message


def test_an_option_without_effect_warns_once(caplog):
    post = accepting(lambda text: text, backoffs="there is one queue")
    assert [post("sent", backoffs=[1]) for _ in range(2)] == ["sent", "sent"]
    assert ["backoffs" in message for message in caplog.messages] == [True]


def test_kopf_runner_raises_what_stopped_the_operator_unless_told_not_to():
    with pytest.raises(hookop.OperatorError, match="There is no file"), KopfRunner(["run", "missing.py"]):
        pass
    with KopfRunner("run missing.py", reraise=False) as runner:
        pass
    assert (runner.exit_code, type(runner.exception)) == (1, hookop.OperatorError)


def test_kopf_runner_declares_a_files_handlers_once_however_often_it_runs(cluster, tmp_path):
    file = tmp_path / "twice_run.py"
    file.write_text("import hookop\n@hookop.on.resume('widgets')\ndef back(**_): print('Back again')\n")
    cluster.create("widgets", "w", spec={})
    for _ in range(2):
        with KopfRunner(["run", "--standalone", "-n", cluster.namespace, file]) as runner:
            wait_until(lambda: "Ready: " in runner.output or runner.future.done(), "the operator")
        assert runner.stdout.count("Back again") == 1


def test_a_liveness_url_that_cannot_work_is_refused_by_name(tmp_path):
    (file := tmp_path / "handlers.py").write_text("import kopf\nkopf.on.startup()(lambda **_: None)\n")
    done = run_hookop("run", file, "--kopf", "-A", "--liveness=tcp://nowhere")
    assert done.returncode == 1 and "--liveness takes a URL" in done.stderr and "Traceback" not in done.stderr
