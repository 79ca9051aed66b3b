"""The public surface as facts, found by using it: `{section: {name: [fact, ...]}}`."""

import asyncio
import contextlib
import enum
import inspect
import json
import logging
import re
import typing
from collections.abc import Collection, Mapping
from pathlib import Path

import httpx
import typer
import yaml
from prometheus_client.parser import text_string_to_metric_families

import hookop
import hookop.testing
from hookop.cli import app
from hookop.cli.kopf import app as kopf_app
from hookop.compat import kopf
from hookop.testing import RunningOperator, fixtures, wait_until

CHART_VALUES = Path(__file__).parents[2] / "charts/hookop/values.yaml"

# The one fact that may go and may not come.
REQUIRED = "required"

_NEVER_CONSTRUCTED = (hookop.Cache, hookop.DaemonStopped, hookop.Logger)
_FAMILIAR_BASES = (Collection, Exception, Mapping, dict, enum.Flag, logging.LoggerAdapter, str, tuple)
_ACTIVITIES = ("cleanup", "login", "probe", "ready", "startup")
_SUB_HANDLERS = ("register", "subhandler")
_NEEDED = {"field": {"field": "spec.size"}, "sync": {"children": ["configmaps"]}}


def breaches(released, current):
    """How `current` breaks what was written for `released`, one line each."""
    found = []
    for name, facts in released.items():
        if name not in current:
            found.append(f"{name} is gone")
        elif lost := [fact for fact in facts if fact != REQUIRED and fact not in current[name]]:
            found.append(f"{name} has lost {lost}, and now has {current[name]}")
    for name, facts in current.items():
        owner = re.sub(r"(\(.*\)| \S+)$", "", name)
        if REQUIRED in facts and REQUIRED not in released.get(name, ()) and owner in released:
            found.append(f"{name} is newly required")
    return sorted(found)


def python(control_plane, cluster):
    modules = (hookop, hookop.on, hookop.testing)
    public = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    classes = [*_FAMILIAR_BASES, *filter(inspect.isclass, public.values())]
    # Some attributes exist only on instances.
    errors = (hookop.AdmissionError(), hookop.TemporaryError(), hookop.testing.ApiError(404, {}))
    others = (hookop.Resource("", "v1", "pods"), hookop.ConnectionInfo(server=control_plane.url))
    instances = {type(each): each for each in (control_plane, cluster, *errors, *others)}
    found = {f"hookop.compat.kopf.{name}": [] for name in kopf.__all__ if hasattr(kopf, name)}
    for name, value in public.items():
        if inspect.isclass(value):
            found |= _class(name, value, instances.get(value, value), classes)
        else:
            found |= function(name, value) if inspect.isfunction(value) else {name: []}
    for name, value in vars(fixtures).items():
        if marker := getattr(value, "_fixture_function_marker", None):
            found[f"fixture {marker.name or name}"] = [f"scope {marker.scope}"]
    return found


def _class(name, cls, instance, classes):
    bases = [base for base in classes if base is not cls and issubclass(cls, base)]
    found = {name: sorted(f"is a {base.__name__}" for base in bases)}
    own = [base for base in cls.__mro__ if base.__module__.startswith("hookop.")]
    # What the standard library lends differs between Pythons, and the bases stand for it.
    lent = {member for base in cls.__mro__ if base not in own for member in vars(base)}
    if issubclass(cls, enum.Enum):
        return found | {f"{name}.{key}": [f"value {each.value!r}"] for key, each in cls.__members__.items()}
    if cls not in _NEVER_CONSTRUCTED and any({"__init__", "__new__"} & vars(base).keys() for base in own):
        found |= _parameters(name, inspect.signature(cls).parameters.values())
    for member in _public(set(dir(instance)) - lent):
        value = getattr(cls, member, None)
        path = f"{name}.{member}"
        found |= function(path, value, skip=1) if inspect.isfunction(value) else {path: ["attribute"]}
    return found


def function(name, fn, skip=0):
    parameters = list(inspect.signature(fn).parameters.values())[skip:]
    return {name: ["async function" if inspect.iscoroutinefunction(fn) else "function"]} | _parameters(name, parameters)


def _parameters(owner, parameters):
    found = {}
    for position, each in enumerate(parameters):
        # No caller sees the names of these two.
        if each.kind is each.VAR_POSITIONAL:
            found[f"{owner}(*)"] = [f"position {position}"]
        elif each.kind is each.VAR_KEYWORD:
            found[f"{owner}(**)"] = []
        elif not each.name.startswith("_"):
            found[f"{owner}({each.name})"] = [
                *([] if each.kind is each.KEYWORD_ONLY else [f"position {position}"]),
                *([] if each.kind is each.POSITIONAL_ONLY else ["keyword"]),
                REQUIRED if each.default is each.empty else _default(each.default),
            ]
    return found


def _default(value):
    if type(value) is object:  # its repr is an address
        return "default <sentinel>"
    value = value.value if isinstance(value, enum.Enum) else value
    return f"default {int(value) if isinstance(value, float) and value.is_integer() else value!r}"


def _public(names):
    return [name for name in names if not name.startswith("_")]


def _accepted(owner, attempt, values):
    """The keywords that `attempt` takes, each tried alone."""

    def takes(keyword):
        with contextlib.suppress(hookop.OperatorError, TypeError):
            return bool(attempt(**{keyword: values.get(keyword)}))
        return False

    assert not takes("no_such_keyword"), f"{owner} takes any keyword, so trying one shows nothing"
    return {f"{owner}({keyword})": [] for keyword in values if takes(keyword)}


def _annotated_options(fn):
    (options,) = typing.get_args(typing.get_type_hints(fn)["options"])
    values = {"children": ["configmaps"], "related": {}, "field": "spec.size", "registry": hookop.OperatorRegistry()}
    return {key: values.get(key) for key in options.__optional_keys__ | options.__required_keys__}


def _declare(kind, fn, /, **options):
    resource = () if kind in _ACTIVITIES else ("widgets",)
    return getattr(hookop.on, kind)(*resource, **(_NEEDED.get(kind, {}) | options))(fn)


def options(cluster):
    """Those of the decorators."""
    found, registry = {}, hookop.OperatorRegistry()
    for kind in set(hookop.on.__all__) - {*_SUB_HANDLERS, "convert"}:

        def attempt(kind=kind, /, **given):
            return _declare(kind, lambda: None, **({"registry": hookop.OperatorRegistry()} | given))

        found |= _accepted(f"on.{kind}", attempt, _annotated_options(getattr(hookop.on, kind)))

    @hookop.on.create("widgets", registry=registry)
    def parent():
        attempts = {
            "register": lambda **given: hookop.on.register(lambda: None, **({"id": str(given)} | given)),
            "subhandler": lambda **given: hookop.on.subhandler(**({"id": f"@{given}"} | given))(lambda: None),
        }
        for kind, attempt in attempts.items():
            found.update(_accepted(f"on.{kind}", attempt, _annotated_options(getattr(hookop.on, kind))))
        raise hookop.PermanentError("they need not run")

    with RunningOperator(cluster, registry, webhook=False):
        cluster.create("widgets", "w", spec={"size": 1})
        cluster.wait_for("widgets", "w", lambda body: "failed" in body.meta.annotations["hookop.dev/progress"])
        cluster.delete("widgets", "w")
    return found


def keywords(cluster):
    """Those that start an operator. They hide in `**options`, so a release that adds one adds it here."""
    registry, started = hookop.OperatorRegistry(), []

    @hookop.on.startup(registry=registry)
    def go_no_further():
        started.append(True)
        raise hookop.PermanentError("the keywords were taken")

    def starting(start):
        def attempt(**given):
            started.clear()
            with contextlib.suppress(hookop.OperatorError):
                start(**({"registry": registry, "kubeconfig": str(cluster.kubeconfig)} | given))
            return started

        return attempt

    def running_operator(registry, **given):
        with RunningOperator(cluster, registry, **given):
            pass

    file = cluster.kubeconfig
    shared = {
        "client_ca": file,
        "context": "hookop",
        "failure_policy": "Fail",
        "kubeconfig": str(file),
        "lease_duration": 20,
        "listen": "127.0.0.1:0",
        "local_webhook": True,
        "memo": hookop.Memo(),
        "name": "acme",
        "namespaces": [cluster.namespace],
        "reconcile_token_file": file,
        "settings": hookop.OperatorSettings(),
        "stamp_system_namespaces": True,
        "standalone": True,
        "tls_dir": file.parent,
        "tls_hosts": ["localhost"],
        "tls_secret": "acme-tls",
        "webhook_service": "default/acme",
        "webhook_url": "https://127.0.0.1:9443",
    }
    embedded = shared | {"registry": registry, "stop_flag": None, "ready_flag": None}
    return (
        _accepted("hookop.run", starting(hookop.run), embedded)
        | _accepted("hookop.operator", starting(lambda **given: asyncio.run(hookop.operator(**given))), embedded)
        | _accepted("RunningOperator", starting(running_operator), shared | {"webhook": False, "wait": True})
    )


def settings():
    root = hookop.OperatorSettings()
    groups = {name: getattr(root, name) for name in _public(dir(root))}
    return {
        f"settings.{name}.{key}": [_default(getattr(group, key))]
        for name, group in groups.items()
        for key in _public(dir(group))
    }


def commands():
    get = typer.main.get_command
    return _command("hookop", get(app)) | _command("hookop run --kopf", get(kopf_app))


def _command(name, command):
    found = {name: []}
    prefix = command.context_settings.get("auto_envvar_prefix")
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        facts = [REQUIRED if each.required else _default(each.default)]
        facts += [f"choice {getattr(choice, 'value', choice)}" for choice in each.type_descriptor.choices or ()]
        facts += ["repeatable"] if each.multiple or each.nargs == -1 else []
        if each in arguments:
            found[f"{name} argument-{arguments.index(each) + 1}"] = facts
            continue
        variables = [each.envvar] if isinstance(each.envvar, str) else list(each.envvar or ())
        variables += [f"{prefix}_{each.name.upper()}"] if prefix else []
        facts += ["switch" if each.is_flag else "takes a value", *(f"env {variable}" for variable in variables)]
        spellings = [*each.opts, *each.secondary_opts]
        short = [f"short {spelling}" for spelling in spellings if not spelling.startswith("--")]
        found |= {f"{name} {spelling}": facts + short for spelling in spellings if spelling.startswith("--")}
    for word, inner in getattr(command, "commands", {}).items():
        found |= _command(f"{name} {word}", inner)
    return found


def chart():
    def leaves(path, value):
        if not (isinstance(value, dict) and value):
            return {".".join(path): [_default(value)]}
        return {name: facts for key, inner in value.items() for name, facts in leaves((*path, key), inner).items()}

    return leaves((), yaml.safe_load(CHART_VALUES.read_text()))


def arguments(control_plane, cluster, named=()):
    """What each kind of handler is given. Each also asks by name for its share of `named`, as "on.create(spec)"."""
    registry, given = hookop.OperatorRegistry(), {}
    authority = yaml.safe_load(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]["certificate-authority-data"]

    def handler(kind):
        def fn(**everything):
            given[kind] = everything
            if kind == "create":
                hookop.register(handler("subhandler"), id="step")
            if kind == "login":
                return hookop.ConnectionInfo(server=control_plane.url, token=control_plane.token, ca_data=authority)
            return None

        names = [found[1] for each in named if (found := re.fullmatch(rf"on\.{kind}\((\w+)\)", each))]
        parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        fn.__signature__ = inspect.Signature([*parameters, *inspect.signature(fn).parameters.values()])
        return fn

    kinds = set(hookop.on.__all__) - {*_SUB_HANDLERS, "convert"}
    for kind in sorted(kinds):
        _declare(kind, handler(kind), id=f"the_{kind}", registry=registry)
    cluster.create("widgets", "w", spec={"size": 1})
    with RunningOperator(cluster, registry) as operator, _http(operator) as http:
        cluster.wait_converged("widgets", "w")
        cluster.patch("widgets", "w", spec={"size": 2})
        cluster.wait_converged("widgets", "w")
        http.get("/healthz")
        later = {"delete", "cleanup"}
        wait_until(lambda: kinds - later <= given.keys(), lambda: f"calls of {kinds - later - given.keys()}")
        cluster.delete("widgets", "w")
        cluster.wait_gone("widgets", "w")
    return {f"on.{kind}({name})": [] for kind, names in given.items() for name in names}


def _http(operator):
    return httpx.Client(base_url=operator.url, verify=operator.ssl_context(), trust_env=False, timeout=60)


@contextlib.contextmanager
def _served(cluster):
    """A client of an operator that has seen an object through its life, so that every metric has a series."""
    registry = hookop.OperatorRegistry()
    for kind in ("create", "delete"):
        _declare(kind, lambda: None, id=kind, registry=registry)
    with RunningOperator(cluster, registry) as operator, _http(operator) as http:
        cluster.create("widgets", "w")
        cluster.wait_converged("widgets", "w")
        cluster.delete("widgets", "w")
        cluster.wait_gone("widgets", "w")
        yield http


def routes(cluster):
    with _served(cluster) as http:
        document = http.get("/openapi.json").json()
        found = {f"GET {path}": [] for path in ("/", "/docs", "/openapi.json") if http.get(path).is_success}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            found[route := f"{method.upper()} {path}"] = []
            for each in operation.get("parameters", ()):
                fact = REQUIRED if each.get("required") else _default(each["schema"].get("default"))
                found[f"{route} {each['name']}"] = [f"in {each['in']}", fact]
    for name, schema in document["components"]["schemas"].items():
        found[f"schema {name}"] = [f"choice {choice}" for choice in schema.get("enum", ())]
        found |= {f"schema {name}.{field}": [] for field in schema.get("properties", ())}
    return found


def metrics(cluster):
    with _served(cluster) as http:
        families = list(text_string_to_metric_families(http.get("/metrics").text))
    found = {}
    for family in families:
        # The client library adds these, and which of them depends on the platform.
        if not (family.name.startswith(("process_", "python_")) or family.name.endswith("_created")):
            labels = sorted({label for sample in family.samples for label in sample.labels} - {"le"})
            name = f"{family.name}_total" if family.type == "counter" else family.name
            found[name] = [family.type, *(f"label {label}" for label in labels)]
    return found


SECTIONS = {
    each.__name__: each for each in (arguments, chart, commands, keywords, metrics, options, python, routes, settings)
}


def survey(section, **available):
    fn = SECTIONS[section]
    return fn(**{name: available[name] for name in inspect.signature(fn).parameters if name in available})


def dumps(sections):
    """JSON with one name on each line, for diffs and grep."""

    def block(found):
        return ",\n".join(f"    {json.dumps(name)}: {json.dumps(found[name])}" for name in sorted(found))

    return "{\n" + ",\n".join(f'  "{name}": {{\n{block(sections[name])}\n  }}' for name in sorted(sections)) + "\n}\n"
