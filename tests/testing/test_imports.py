"""`run_operator` gets all of an operator, and nothing else, whatever the tests have imported before."""

import importlib
import sys
import textwrap

import pytest

import hookop
from hookop.handlers import registry as registries
from hookop.testing import RunningOperator, call
from hookop.testing.loading import Loaded


def handler(name, result="1"):
    return f"import hookop\n@hookop.on.create('widgets')\ndef {name}():\n    return {result}\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """`project({"handlers": text})` writes modules that a test can import, and returns the path of handlers.py."""
    monkeypatch.setattr(sys, "path", sys.path[:])

    def write(modules, folder="operator", importable=True):
        for name, text in modules.items():
            (file := tmp_path / folder / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
            file.write_text(textwrap.dedent(text))
        if importable:
            sys.path.insert(0, str(tmp_path / folder))
        importlib.invalidate_caches()
        return tmp_path / folder / "handlers.py"

    before = {name: sys.modules.pop(name) for name in ("handlers", "models") if name in sys.modules}
    yield write
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]
    sys.modules.update(before)


def ids(source):
    with Loaded(source) as loaded:
        return [each.id for each in registries.declared(loaded.registry)]


def results(source):
    with Loaded(source) as loaded:
        return {each.id: each.signature.fn() for each in registries.declared(loaded.registry)}


def test_the_handlers_of_a_module_that_a_test_has_imported_run_with_its_patches(
    project, cluster, run_operator, monkeypatch
):
    file = project({"handlers": "import part\n" + handler("main"), "part": "WORD = 'real'\n" + handler("said", "WORD")})
    part = importlib.import_module("part")
    monkeypatch.setattr(part, "WORD", "patched")
    cluster.create("widgets", "w")
    run_operator(file, webhook=False).stop()
    assert cluster.get("widgets", "w")["status"] == {"main": 1, "said": "patched"}
    assert call(part.said).result == "patched"


def test_a_module_runs_as_it_is_and_a_file_anew(project, cluster, monkeypatch):
    file = project({"handlers": "import part\nWORD = 'real'\n" + handler("main", "WORD"), "part": handler("other")})
    handlers = importlib.import_module("handlers")
    monkeypatch.setattr(handlers, "WORD", "patched")
    for source, word in ((file, "real"), (handlers, "patched")):
        cluster.create("widgets", word)
        with RunningOperator(cluster, source, webhook=False):
            assert cluster.wait_converged("widgets", word)["status"] == {"main": word, "other": 1}
        assert sys.modules["handlers"] is handlers
        assert call(handlers.main).result == "patched"


PACKAGE = {
    "handlers": handler("first") + "import shop\n" + handler("last"),
    "shop/__init__": "from .models import Spec\nfrom . import between\nimport shop.models\nshop.models.Spec",
    "shop/models": "class Spec: ...",
    "shop/between": handler("before") + "from deep import inner\n" + handler("after"),
    "deep": handler("inner"),
    "shop/unused": handler("unused"),
}


@pytest.mark.parametrize(
    "imported", [[], ["deep"], ["shop"], ["deep", "shop.between"], ["shop.unused"], ["deep", "handlers"]], ids=str
)
def test_any_order_of_imports_gives_the_same_handlers_in_the_same_order(project, imported):
    file, expected = project(PACKAGE), ["first", "before", "inner", "after", "last"]
    for name in imported:
        importlib.import_module(name)
        hookop.set_default_registry(hookop.OperatorRegistry())
    assert ids(file) == ids(file) == expected
    assert ids(importlib.import_module("handlers")) == ids(file) == expected


def test_state_is_fresh_for_each_run_but_models_stay_the_same(project):
    counting = "from shop.models import Spec\nSEEN = []\n" + handler("count", "SEEN.append(Spec) or SEEN")
    file = project(PACKAGE | {"handlers": "import shop", "shop/between": counting})
    first, second = results(file), results(file)
    assert first == second == {"count": [importlib.import_module("shop").models.Spec]}


def test_a_package_is_executed_again_when_only_a_module_that_has_stayed_is_imported(project):
    file = project(PACKAGE | {"handlers": "from shop.models import Spec"})
    assert ids(file) == ids(file) == ids(importlib.import_module("handlers")) == ["before", "inner", "after"]


def test_a_restart_within_one_test_is_fresh_too(project):
    file = project({"handlers": "import part", "part": handler("said")})
    with Loaded(file):
        first = sys.modules["part"]
        with Loaded(file):
            assert sys.modules["part"] is not first
    assert "part" not in sys.modules


KINDS = """
    import dataclasses, hookop
    V1, V2 = (dataclasses.make_dataclass(name, [("size", int)]) for name in ("V1", "V2"))
    Crate = hookop.kind("test.example", "Crate", {"v1": V1, "v2": V2})
    hookop.kind("test.example", "Lid", {"v1": V1})
    hookop.needs("jobs.batch", "create")
    hookop.on.convert(Crate, "v1", "v2")(lambda spec: V2(spec.size))
    hookop.on.convert(Crate, "v2", "v1")(lambda spec: V1(spec.size))
"""


@pytest.mark.parametrize("by_the_test", [True, False])
def test_needs_kinds_and_conversions_come_along(project, by_the_test):
    file = project({"handlers": "from models import Crate\n" + handler("main"), "models": KINDS})
    if by_the_test:
        importlib.import_module("models")
    for _ in range(2):
        with Loaded(file) as loaded:
            assert [each.word for each in registries.needed(loaded.registry)] == ["jobs.batch"]
            crate, lid = registries.definitions(loaded.registry)
            assert (crate.models["v1"], lid.kind) == (sys.modules["models"].V1, "Lid")
            assert list(registries.converters(loaded.registry)) == ["crates.test.example"]


def test_an_operator_that_is_installed_is_followed_through_its_packages(project, monkeypatch, tmp_path):
    monkeypatch.setattr("hookop.testing.imports._INSTALLED", (str(tmp_path / "site-packages"), sys.prefix))
    project({"acme/__init__": "from . import inner", "acme/inner": "import kit", "kit": handler("a")}, "site-packages")
    file = project({"handlers": "import acme, pydantic"})
    for name in ("kit", "acme"):
        importlib.import_module(name)
    assert ids(file) == ["a"]


def test_imports_that_were_not_made_bring_nothing(project):
    lines = "import typing\nif typing.TYPE_CHECKING:\n    import hinted\nif True:\n    import wanted\n"
    file = project({"handlers": "import part", "part": lines, "hinted": handler("no"), "wanted": handler("yes")})
    for name in ("hinted", "wanted", "part"):
        importlib.import_module(name)
    assert ids(file) == ["yes"]


def test_a_computed_import_is_followed_or_else_reported(project):
    lines = "import importlib\nfor name in ['plug' + 'in']:\n    importlib.import_module(name)\n"
    file = project({"handlers": lines + handler("main"), "plugin": handler("plugged")})
    importlib.import_module("plugin")
    assert ids(file) == ["plugged", "main"]
    with pytest.warns(UserWarning, match="Cannot tell whether handlers imports plugin"):
        assert ids(importlib.import_module("handlers")) == ["main"]


def test_what_a_shared_function_declares_belongs_to_the_module_that_calls_it(project):
    library = "import hookop\ndef declare(name):\n    hookop.on.create('widgets', id=name)(lambda: 1)"
    modules = {name: f"import library\nlibrary.declare({name!r})" for name in ("handlers", "stranger")}
    file = project(modules | {"library": library})
    importlib.import_module("stranger")
    assert ids(file) == ["handlers"]


def test_two_operators_with_modules_of_one_name_stay_apart(project):
    def operator(name, **options):
        modules = {"handlers": "import part", "part": "import models\n" + handler(name, "models.NAME")}
        return project(modules | {"models": f"NAME = {name!r}"}, name, **options)

    a, b = operator("a"), operator("b", importable=False)
    handlers, models = importlib.import_module("handlers"), importlib.import_module("models")
    assert [results(each) for each in (b, a, b, handlers)] == [{"b": "b"}, {"a": "a"}, {"b": "b"}, {"a": "a"}]
    assert (sys.modules["handlers"], sys.modules["models"]) == (handlers, models)


def test_a_file_that_fails_leaves_the_imports_as_they_were(project, registry):
    file = project({"handlers": "import part", "part": handler("said")})
    handlers = importlib.import_module("handlers")
    file.write_text("import part\nraise ValueError('broken')")
    with pytest.raises(hookop.OperatorError, match="broken"):
        ids(file)
    assert (sys.modules["handlers"], hookop.get_default_registry()) == (handlers, registry)


def test_a_decorator_that_lacks_its_resource_is_still_reported(project):
    file = project({"handlers": "import part\n" + handler("main"), "part": handler("x").replace("('widgets')", "")})
    importlib.import_module("part")
    with Loaded(file) as loaded, pytest.raises(hookop.OperatorError, match="needs a resource"):
        registries.check(loaded.registry)


def test_no_handlers_is_an_error(project):
    project({"handlers": "import json"})
    with pytest.raises(hookop.OperatorError, match="No handler is declared in handlers"):
        ids(importlib.import_module("handlers"))
