"""Every kind of handler is executed alike. Each test here runs over every row of the table of kinds."""

import asyncio
import contextlib
import contextvars
import traceback

import pytest

import hookop
from hookop.handlers.kinds import TRAITS, HandlerKind
from hookop.testing import ApiError, wait_until

pytestmark = pytest.mark.usefixtures("info_logs")

REASONS = {"change": "create", "field": "create", "subhandler": "create"}
PASSWORD, NEW_PASSWORD = "correct-horse", "battery-staple"
OF_THE_OPERATOR = ("startup", "ready", "cleanup", "probe", "login")
WITH_AN_OBJECT = [kind for kind in HandlerKind if kind not in OF_THE_OPERATOR]


@pytest.fixture
def provoke(cluster, registry, run_operator, connect):
    """Declare the function as a handler of this kind, and have it called. Returns what the client was refused with."""

    def declare(kind, fn, options):
        if kind == "subhandler":
            hookop.on.create("widgets", id="parent")(lambda: hookop.register(fn, id="it", **options) and None)
        elif kind in OF_THE_OPERATOR:
            getattr(hookop.on, kind)(id="it", retries=1)(fn)
        else:
            own = {"field": {"field": "spec"}, "validate": {"operation": "CREATE"}, "mutate": {"operation": "CREATE"}}
            getattr(hookop.on, kind)("widgets", id="it", **own.get(kind, {}), **options)(fn)

    def run(kind, fn, **options):
        declare(kind, fn, options)
        settings = hookop.OperatorSettings()
        settings.persistence.redact = ["spec.password"]
        if kind in OF_THE_OPERATOR:
            with contextlib.suppress(hookop.OperatorError):
                operator = run_operator(registry, settings=settings, webhook=False)
                connect(operator).get("/healthz")
                operator.stop()
            return None
        if kind not in ("validate", "mutate"):
            cluster.create("widgets", "w", spec={"password": PASSWORD})
        run_operator(registry, settings=settings)
        try:
            if kind in ("validate", "mutate"):
                cluster.create("widgets", "w", spec={"password": PASSWORD})
            elif kind == "update":
                cluster.patch("widgets", "w", spec={"size": 2})
            elif kind == "delete":
                cluster.delete("widgets", "w")
        except ApiError as refusal:
            return refusal
        return None

    return run


def line_of(caplog, text):
    """The handler's own log record with this text."""

    def found():
        own = (r for r in caplog.records if getattr(r, "handler", "").startswith(("it", "parent")))
        return next((record for record in own if text in record.getMessage()), None)

    return wait_until(found, lambda: f"{text!r} in the log, having {caplog.messages}")


def first_frame(record):
    """An object with secret values has its traceback in the message, where it is scrubbed."""
    text = "".join(traceback.format_exception(*record.exc_info)) if record.exc_info else record.getMessage()
    return text.partition("Traceback (most recent call last):\n")[2].splitlines()[0]


async def in_a_task_group(*errors):
    async def raising(error):
        raise error

    async with asyncio.TaskGroup() as group:
        for error in errors:
            group.create_task(raising(error))


def test_the_table_has_a_row_for_every_decorator():
    assert {str(kind) for kind in TRAITS} == set(hookop.on.__all__) - {"register", "convert"}


@pytest.mark.parametrize("style", ["plain", "async"])
@pytest.mark.parametrize("kind", HandlerKind)
def test_a_traceback_starts_in_the_users_code_and_shows_no_secret(provoke, caplog, kind, style):
    def broken(**given):
        if "patch" in given and kind != "validate":
            given["patch"].spec["password"] = NEW_PASSWORD
            raise ValueError(f"cannot go from {given['spec']['password']} to {NEW_PASSWORD}")
        raise ValueError(f"cannot go on with {given.get('spec')}")

    async def broken_async(**given):
        broken(**given)

    refusal = provoke(kind, broken if style == "plain" else broken_async)
    record = line_of(caplog, "ValueError: cannot go")
    assert __file__ in first_frame(record)
    assert (record.reason, record.levelname in ("ERROR", "WARNING")) == (REASONS.get(kind, kind), True)
    assert all(secret not in f"{caplog.text} {refusal}" for secret in (PASSWORD, NEW_PASSWORD))


@pytest.mark.parametrize("kind", HandlerKind)
def test_an_error_from_a_task_group_means_what_it_would_alone(provoke, caplog, kind):
    async def refusing():
        await in_a_task_group(*(hookop.AdmissionError("too small", code=422) for _ in range(2)))

    refusal = provoke(kind, refusing)
    record = line_of(caplog, "too small")
    assert (record.outcome, record.exc_info) == ("failed", None) and "Group" not in caplog.text
    if kind in ("validate", "mutate"):
        assert refusal.code == 422 and refusal.message.endswith("denied the request: too small")


@pytest.mark.parametrize("kind", HandlerKind)
def test_a_handler_and_its_filter_get_the_arguments_that_the_table_lists(provoke, calls, kind):
    traits = TRAITS[kind]
    names = traits.arguments | ({"it"} if kind == "index" else set())  # the index itself
    names -= set() if kind == "sync" else {"related"}  # which never goes into **kwargs
    provoke(
        kind,
        lambda **given: calls.add("handler", names=set(given)),
        **({} if kind in OF_THE_OPERATOR else {"when": lambda **given: calls.add("filter", names=set(given)) or True}),
    )
    assert calls.wait_for("handler").names == names
    if kind not in OF_THE_OPERATOR:
        assert calls.wait_for("filter").names == names - traits.not_for_filters


@pytest.mark.parametrize("kind", WITH_AN_OBJECT)
def test_a_filter_that_raises_or_even_exits_is_reported_from_its_own_line(provoke, caplog, calls, kind):
    def when(spec):
        raise SystemExit(spec["password"])

    provoke(kind, lambda: calls.add("handler"), when=when)
    assert __file__ in first_frame(line_of(caplog, "[redacted]"))
    assert not calls and PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("sync", {"when": lambda children: True}, "'children', which the filters of sync handlers do not get"),
        ("create", {"labels": {"a": lambda value, spek: True}}, "Did you mean 'spec'"),
        ("update", {"field": "spec", "new": lambda value, stopped: True}, "'stopped', which the filters of update"),
        ("timer", {"initial_delay": lambda old: 1}, "'old', which functions for initial_delay= do not get"),
    ],
)
def test_a_function_among_the_options_that_could_never_be_called_stops_the_start(
    registry, run_operator, kind, options, message
):
    getattr(hookop.on, kind)("widgets", **options)(lambda: None)
    with pytest.raises(hookop.OperatorError, match=message):
        run_operator(registry)


def test_several_errors_from_a_task_group_are_all_named_and_a_temporary_one_is_retried(
    cluster, registry, run_operator, calls, caplog
):
    @hookop.on.create("widgets", id="it", backoff=0)
    async def flaky(retry):
        calls.add("flaky")
        if retry == 0:
            await in_a_task_group(KeyError("a"), hookop.PermanentError("b"))
        if retry == 1:
            await in_a_task_group(hookop.PermanentError("never"), hookop.TemporaryError("soon", delay=0))

    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    assert len(calls) == 3
    assert line_of(caplog, "KeyError: 'a'; PermanentError: b").exc_info and line_of(caplog, "soon")


@pytest.mark.parametrize(("kind", "written"), [("create", None), ("daemon", {"phase": "Ready"})])
def test_a_cancelled_calls_patch_is_written_only_where_that_is_its_usual_end(
    cluster, registry, run_operator, gate, kind, written
):
    @getattr(hookop.on, kind)("widgets")
    async def unfinished(patch):
        patch.status["phase"] = "Ready"
        await gate.hold()

    settings = hookop.OperatorSettings()
    settings.execution.shutdown_grace = 0.5
    operator = run_operator(registry, settings=settings)
    cluster.create("widgets", "w")
    gate.wait_reached()
    operator.stop()
    assert cluster.get("widgets", "w").get("status") == written


def test_a_sub_handlers_filter_that_raises_goes_by_its_parents_options(cluster, registry, run_operator):
    @hookop.on.create("widgets", errors=hookop.ErrorsMode.IGNORED)
    def parent():
        hookop.register(lambda: "ran", id="sub", when=lambda spec: spec["missing"])

    run_operator(registry)
    cluster.create("widgets", "w")
    assert "status" not in cluster.wait_converged("widgets", "w")


def test_startup_handlers_share_their_context_and_a_failure_names_its_handler_in_any_format(
    registry, run_operator, caplog
):
    tenant = contextvars.ContextVar("tenant")

    @hookop.on.startup()
    async def first():
        tenant.set("acme")

    @hookop.on.startup(id="second", retries=1)
    async def second():
        raise hookop.PermanentError(tenant.get("unset"))

    with pytest.raises(hookop.OperatorError, match="acme"):
        run_operator(registry)
    assert "The startup handler 'second': Failed for good: acme" in caplog.messages
