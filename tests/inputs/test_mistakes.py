"""Each mistake in these options gets one message at start-up."""

import pytest

import hookop
from hookop.core.annotations import Identity
from hookop.errors import DeclarationError, OperatorError
from hookop.handlers.catalog import Catalog
from hookop.remote.decorator_controllers import Hooks, decorator_controllers
from tests.promise.family import KINDS
from tests.promise.jobs import DEPLOYMENTS, WIDGETS
from tests.support.accounts import rule, token_for
from tests.support.objects import logged

SERVED = [WIDGETS, DEPLOYMENTS, *KINDS]


async def later():
    pass


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("change", {"revison": 2}, "on.change has no option 'revison'. Did you mean 'revision'"),
        ("delete", {"every": 5}, "on.delete has no option 'every'"),
        ("change", {"every": 0}, "every= must be a number of seconds above zero, not 0"),
        ("change", {"deadline": "1m"}, "deadline= must be a number of seconds above zero, not '1m'"),
        ("change", {"limit": 1.5}, "limit= must be a whole number above zero, not 1.5"),
        ("change", {"revision": [1]}, "revision= must be a number, or a string of 1 to 100 bytes"),
        ("change", {"after": [5]}, "after= takes a list of handlers or of their ids"),
        ("change", {"backoff": hookop.exponential}, "backoff= must be a number"),
        ("change", {"related": ["secrets"]}, "related= maps kinds to functions"),
        ("change", {"related": {"secrets": later}}, "must be a plain one"),
    ],
)
def test_a_wrong_option_is_named_with_its_handler(kind, options, message):
    with pytest.raises(DeclarationError, match=message):
        getattr(hookop.on, kind)("widgets", **options)(lambda: None)


@pytest.mark.parametrize(("first", "most"), [(0, 1), (2, 1), ("1", 2), (1, float("inf"))])
def test_an_exponential_backoff_needs_two_sensible_numbers(first, most):
    with pytest.raises(ValueError, match="0 < first <= most"):
        hookop.exponential(first, most)


@pytest.mark.parametrize(
    ("handlers", "message"),
    [
        ({"a": ("change", "b"), "b": ("change", "c"), "c": ("create", "b")}, "in a circle.*: b -> c -> b$"),
        ({"a": ("delete", "a")}, "in a circle.*: a -> a$"),
        ({"a": ("change", "provison"), "provision": ("create",)}, "no handler of widgets. Did you mean 'provision'"),
        ({"a": ("delete", "b"), "b": ("change",)}, "an on.change, but it can wait only for other delete handlers"),
        ({"a": ("change", "b"), "b": ("sync",)}, "an on.sync, but it can wait only for change, create, update and"),
        ({"a": ("sync", "b"), "b": ("resume",)}, "an on.resume, but it can wait only for change"),
    ],
)
def test_an_order_that_cannot_be_kept_is_refused(registry, handlers, message):
    for name, (kind, *after) in handlers.items():
        getattr(hookop.on, kind)("widgets", id=name, **({"after": after} if after else {}))(lambda: None)
    with pytest.raises(DeclarationError, match=message):
        Catalog.of(registry, SERVED)


def test_a_handler_of_another_kind_cannot_be_waited_for(registry):
    hookop.on.change("widgets", after=[hookop.on.change("deployments")(later)])(lambda: None)
    with pytest.raises(DeclarationError, match="names 'later', which is no handler of widgets"):
        Catalog.of(registry, SERVED)


@pytest.mark.parametrize(
    ("handler", "options", "message"),
    [
        (lambda related: None, {}, "asks for the argument 'related', but has no related="),
        (lambda: None, {"related": {"secrets": lambda spce: ""}}, "'spce', which the functions in related= do not get"),
        (lambda: None, {"when": lambda related: True}, "'related', which the filters of change handlers do not get"),
    ],
)
def test_an_argument_that_would_be_missing_is_named(cluster, registry, run_operator, handler, options, message):
    hookop.on.change("widgets", **options)(handler)
    with pytest.raises(DeclarationError, match=message):
        run_operator(registry)


def test_a_pick_of_an_unserved_kind_is_named(cluster, registry, run_operator, caplog):
    hookop.on.change("widgets", related={"secerts": lambda: "s"})(lambda: None)
    run_operator(registry, wait=False)
    assert "Waiting" in logged(caplog, "secerts")


def test_a_missing_permission_to_read_what_is_picked_is_named(cluster, control_plane, registry, run_operator, tmp_path):
    hookop.on.change("widgets", related={"secrets": lambda: "s"})(lambda: None)
    token = token_for(cluster, "operator", [rule("widgets", "get list watch patch"), rule("widgets/status", "patch")])
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", {"token": token})
    with pytest.raises(OperatorError, match=r"(?s)list.*secrets"):
        run_operator(registry, kubeconfig=str(kubeconfig), webhook=False)


@pytest.mark.parametrize(
    ("related", "message"),
    [
        ({"secrets": lambda labels: labels.get("secret")}, "picks secrets by labels, but Metacontroller picks anew"),
        ({"namespaces": lambda namespace: namespace}, "picks namespaces, which are in no namespace"),
    ],
)
def test_metacontroller_is_refused_a_pick_that_it_cannot_follow(registry, related, message):
    hookop.on.change("widgets", related=related)(lambda: None)
    hooks = Hooks(url="https://operator.example", token=("n", "s", "k"), ca="pem")
    namespaces = hookop.Resource("", "v1", "namespaces", kind="Namespace", namespaced=False)
    with pytest.raises(OperatorError, match=message):
        decorator_controllers(registry, [*SERVED, namespaces], Identity(), hooks)
