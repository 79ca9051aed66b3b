"""Handlers under decorators of their authors' own."""

import asyncio
import functools
import inspect

import pydantic
import pytest

import hookop
from hookop.handlers import registry as registries
from hookop.testing import call


class Size(pydantic.BaseModel):
    size: int


def handing_on(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def retrying(fn):
    """As tenacity and backoff do: something else makes the call."""

    def attempt(target, arguments):
        return target(**arguments)

    @functools.wraps(fn)
    def wrapper(**kwargs):
        return attempt(fn, kwargs)

    return wrapper


def naming_more(fn):
    @functools.wraps(fn)
    def wrapper(logger, namespace, **kwargs):
        logger.info("%s in %s", fn.__name__, namespace)
        return fn(**kwargs)

    return wrapper


def naming_all(fn):
    @functools.wraps(fn)
    async def wrapper(spec, name, uid):
        return await asyncio.to_thread(fn, spec, name=name) if uid else None

    return wrapper


def popping(fn):
    @functools.wraps(fn)
    def wrapper(**kwargs):
        return kwargs.pop("uid") and fn(**kwargs)

    return wrapper


def picking(fn):
    @functools.wraps(fn)
    def wrapper(**kwargs):
        name = kwargs["name"]
        return kwargs.get("uid") and fn(kwargs["spec"], name=name)

    return wrapper


def choosing_by_signature(fn):
    @functools.wraps(fn)
    def wrapper(**kwargs):
        return kwargs["uid"] and fn(**{key: kwargs[key] for key in inspect.signature(fn).parameters})

    return wrapper


def parsing(fn):
    @functools.wraps(fn)
    def wrapper(spec, **kwargs):
        return fn(spec=Size(**spec), **kwargs)

    return wrapper


def parsing_in_place(fn):
    @functools.wraps(fn)
    def wrapper(**kwargs):
        kwargs["spec"] = Size(**kwargs["spec"])
        return fn(**kwargs)

    return wrapper


def with_its_own_model(fn):
    @functools.wraps(fn)
    def wrapper(spec: Size, meta):
        return fn(Size(size=spec.size), meta["name"])

    return wrapper


def supplying(fn):
    @functools.wraps(fn)
    def wrapper(**kwargs):
        return fn(name="w", **kwargs)

    return wrapper


class Holding:
    def __init__(self, fn):
        self.fn = fn
        functools.update_wrapper(self, fn)

    def __call__(self, body, **_):
        return self.fn(Size(**body["spec"]), body["metadata"]["name"])


class Proxy:
    """As wrapt makes one."""

    def __init__(self, fn):
        def around(wrapped, instance, args, kwargs):
            kwargs.pop("logger").info("Calling")
            return wrapped(*args, **kwargs)

        self.__wrapped__, self._self_wrapper = fn, around

    def __call__(self, *args, **kwargs):
        return self._self_wrapper(self.__wrapped__, None, args, kwargs)


def as_a_method(fn):
    def logged(method):
        @functools.wraps(method)
        def wrapper(self, logger, **kwargs):
            logger.info("Calling %s", method.__name__)
            return method(self, **kwargs)

        return wrapper

    class Handlers:
        @logged
        def handle(self, spec: Size, name):
            return fn(spec, name)

    return Handlers().handle


def defaulting(fn):
    @functools.wraps(fn)
    def wrapper(**kwargs):
        if not kwargs.get("name"):
            kwargs["name"] = "unnamed"
        return fn(**kwargs)

    return wrapper


def rewriting(fn):
    @functools.wraps(fn)
    def wrapper(**kwargs):
        others = {key: value for key, value in kwargs.items() if key != "name"}
        return fn(name=kwargs.get("name", "unnamed").lower(), **others)

    return wrapper


def falling_back(fn):
    @functools.wraps(fn)
    def wrapper(**kwargs):
        try:
            return fn(**kwargs)
        except ValueError:
            return fn(spec=Size(size=1), name="spare")

    return wrapper


def renaming(fn):
    @functools.wraps(fn)
    def wrapper(**kwargs):
        wanted: Size = kwargs["spec"]
        return fn(wanted, kwargs["name"])

    return wrapper


def binding(fn):
    signature = inspect.signature(fn)

    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*signature.bind(*args, **kwargs).args)

    return wrapper


def capping(fn):
    @functools.wraps(fn)
    def wrapper(spec, **kwargs):
        return fn(spec=spec.model_copy(update={"size": min(spec.size, 5)}), **kwargs)

    return wrapper


def parsing_and_reading(fn):
    @functools.wraps(fn)
    def wrapper(spec, **kwargs):
        spec = Size(**spec)
        return spec.size and fn(spec=spec, **kwargs)

    return wrapper


def parsing_if_told(fn, model=Size):
    @functools.wraps(fn)
    def wrapper(spec, **kwargs):
        return fn(spec=model(**spec), **kwargs) if model else fn(spec=spec, **kwargs)

    return wrapper


def with_a_setting(fn):
    @functools.wraps(fn)
    def wrapper(*args, retry=3, **kwargs):
        return [fn(*args, **kwargs) for _ in range(retry)][-1]

    return wrapper


def as_a_method_by_position(fn):
    def counted(method):
        @functools.wraps(method)
        def wrapper(*args, **kwargs):
            instance, *others = args
            return method(instance, *others, **kwargs)

        return wrapper

    class Handlers:
        @counted
        def handle(self, spec: Size, name):
            return fn(spec, name)

    return Handlers().handle


WRAPPERS = [
    *(handing_on, retrying, naming_more, naming_all, popping, picking, choosing_by_signature, parsing),
    *(parsing_in_place, with_its_own_model, supplying, Holding, Proxy, as_a_method),
    *(defaulting, rewriting, falling_back, renaming, binding, capping, with_a_setting, as_a_method_by_position),
    *(parsing_and_reading, parsing_if_told),
]


@pytest.mark.parametrize("outer", [lambda fn: fn, handing_on, functools.partial], ids=["alone", "wrapped", "partial"])
@pytest.mark.parametrize("wrap", WRAPPERS)
def test_the_wrapper_and_the_function_each_get_what_they_take(wrap, outer):
    def sized(spec: Size, name):
        return [name, spec.size]

    handler = hookop.on.create("widgets")(outer(wrap(sized)))
    assert call(handler, name="w", spec={"size": 2}).result == ["w", 2]


def test_a_wrapper_that_builds_one_argument_from_all_gets_all():
    def with_context(fn):
        @functools.wraps(fn)
        def wrapper(**kwargs):
            return fn(dict(**kwargs))

        return wrapper

    handler = hookop.on.create("widgets", id="it")(with_context(lambda context: [context["name"], context["retry"]]))
    assert call(handler, name="w").result == ["w", 0]


def test_a_partial_keeps_its_arguments_under_the_name_of_its_function():
    def greet(name, uid):
        return [name, bool(uid)]

    handler = hookop.on.create("widgets")(functools.update_wrapper(functools.partial(greet, "bound"), greet))
    assert call(handler, name="w").result == ["bound", True]


def test_filters_may_be_wrapped_too():
    def logged(fn):
        @functools.wraps(fn)
        def wrapper(value, logger, **kwargs):
            logger.info("Checking %s", value)
            return fn(value, **kwargs)

        return wrapper

    filters = {"labels": {"is": logged(lambda value, name: value == name)}, "when": naming_more(lambda spec: not spec)}
    handler = hookop.on.create("widgets", id="it", **filters)(lambda: "called")
    assert call(handler, name="w", labels={"is": "w"}).result == "called"


def test_an_argument_that_the_wrapper_needs_and_cannot_get_is_named_at_the_start(registry):
    def misspelt(fn):
        @functools.wraps(fn)
        def wrapper(loger, **kwargs):
            return fn(**kwargs)

        return wrapper

    hookop.on.create("widgets")(misspelt(lambda spec: None))
    with pytest.raises(hookop.OperatorError, match=r"'loger'.*Did you mean 'logger'"):
        registries.check(registry)


def on(decorator, mark, *, gives_wrapper=False, **options):
    def decorate(fn):
        @functools.wraps(fn)
        def wrapper(**kwargs):
            return f"{mark} {fn(**kwargs)}"

        decorator("widgets", **options)(wrapper)
        return wrapper if gives_wrapper else fn

    return decorate


def test_a_wrapper_for_each_registration_makes_one_handler(cluster, registry, run_operator):
    @on(hookop.on.resume, "resumed")
    @on(hookop.on.create, "created")
    def ensure(name):
        return name

    hookop.on.create("widgets", id="later", after=[ensure])(lambda status: status[ensure.__qualname__])
    assert call(ensure, name="w", reason="resume").result == "resumed w"
    first = run_operator(registry, webhook=False)
    cluster.create("widgets", "w", spec={})
    assert set(cluster.wait_converged("widgets", "w")["status"].values()) == {"created w"}
    first.stop()
    run_operator(registry, webhook=False)
    assert cluster.get("widgets", "w")["status"][ensure.__qualname__] == "resumed w"


def test_a_test_reaches_each_registration_of_a_stack_of_wrappers():
    @on(hookop.on.delete, "deleted", gives_wrapper=True)
    @on(hookop.on.create, "created", gives_wrapper=True)
    def ensure(name):
        return name

    assert call(ensure, name="w", reason="create").result == "created w"


def test_two_wrappers_for_the_same_calls_are_refused_as_one_would_never_run(registry):
    on(hookop.on.resume, "zeroth")(handler := lambda: None)
    on(hookop.on.create, "second")(on(hookop.on.create, "first")(handler))
    with pytest.raises(hookop.OperatorError, match="Two handlers"):
        registries.check(registry)
