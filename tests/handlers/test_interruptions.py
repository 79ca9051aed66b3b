"""Whatever ends a call, it is a failure only if the handler caused it, and a success only if its code ran."""

import asyncio
import contextlib
import functools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

import hookop
from hookop.core.progress import State
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import Call, Executor
from hookop.handlers.kinds import HandlerKind
from hookop.reconciler.reconciler import Reconciler
from hookop.testing import wait_until
from tests.support.objects import handler_of, logged, pass_a_marker, wait_for_state
from tests.support.processes import run_hookop

WIDGETS = hookop.Resource("test.example", "v1", "widgets", kind="Widget")


def call_of(kind, fn):
    executor, options = Executor(), {"field": "spec"} if kind == "field" else {}
    target = executor.target(WIDGETS, {"metadata": {"name": "w", "uid": "u"}})
    return Call(executor, Declaration.of(HandlerKind(kind), fn, None, options), target)


def impatient(**seconds):
    settings = hookop.OperatorSettings()
    for name, value in seconds.items():
        setattr(settings.execution, name, value)
    return settings


def stop_at(gate, operator):
    """SIGTERM while a handler is at the gate."""
    gate.wait_reached()
    reconciler = operator._manager.replica.find(Reconciler)
    (stopping := threading.Thread(target=operator.stop)).start()
    wait_until(lambda: reconciler.draining)
    gate.open()
    stopping.join()


async def cancels_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(60)


async def cancels_itself_later():
    asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
    await asyncio.sleep(60)


async def cancels_itself_and_returns():
    asyncio.current_task().cancel()


def raising(error, style):
    def plain():
        raise error

    async def in_async():
        plain()

    async def in_a_thread():
        await asyncio.to_thread(plain)

    return {"plain": plain, "async": in_async, "thread": in_a_thread}[style]


OUTBURSTS = [
    *(raising(e, style) for e in (KeyboardInterrupt, GeneratorExit) for style in ("plain", "async", "thread")),
    cancels_itself,
    cancels_itself_later,
    cancels_itself_and_returns,
]


@pytest.mark.parametrize("kind", HandlerKind)
def test_a_handler_that_cancels_itself_or_raises_what_would_end_a_process_fails_alone(kind):
    async def failures():
        outcomes = [await call_of(kind, fn).attempt() for fn in OUTBURSTS]
        await asyncio.sleep(0)  # no cancellation is left over for the caller
        return [outcome.failure.message for outcome in outcomes]

    names = ["KeyboardInterrupt"] * 3 + ["GeneratorExit"] * 3 + ["CancelledError"] * 3
    try:
        messages = asyncio.run(failures())
    except KeyboardInterrupt:
        pytest.fail("it ended the loop")
    assert [name in message for name, message in zip(names, messages, strict=True)] == [True] * 9


def test_a_handler_that_cancels_itself_spends_its_retries_with_backoff(cluster, registry, run_operator, calls):
    @hookop.on.create("widgets", id="it", retries=3, backoff=0.01)
    async def handler(retry):
        calls.add("it", retry=retry)
        await cancels_itself()

    run_operator(registry)
    cluster.create("widgets", "w")
    calls.wait_for("it", 3)
    assert [call.retry for call in calls][:3] == [0, 1, 2]
    assert wait_for_state(cluster, "it", "failed").attempts.error == "gave up after 3 attempts: CancelledError"
    assert len(calls) == 3


def test_a_timeout_inside_a_handler_works_and_waits_for_no_thread(cluster, registry, run_operator, gate):
    async def step():
        await asyncio.to_thread(gate.hold_sync)

    @hookop.on.create("widgets", id="it")
    async def handler():
        for work in (step, lambda: hookop.execute(fns={"step": step})):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.05):
                    await work()
        return "went on"

    run_operator(registry)
    cluster.create("widgets", "w")
    assert cluster.wait_for("widgets", "w", lambda body: body["status"])["status"] == {"it": "went on"}


@pytest.mark.parametrize("reaction", ["returns", "raises"])
def test_cleanup_that_swallows_its_cancellation_is_not_finished(cluster, registry, run_operator, calls, gate, reaction):
    @hookop.on.delete("widgets", id="it", retries=1)
    async def handler(retry):
        try:
            await gate.hold()
        except asyncio.CancelledError:
            if reaction == "raises":
                raise RuntimeError("the connection was closed") from None
            return "half"
        return calls.add("done", retry=retry)

    operator = run_operator(registry, settings=impatient(shutdown_grace=0.05), webhook=False)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    gate.wait_reached()
    operator.stop()
    assert cluster.get("widgets", "w").get("status") == ({"it": "half"} if reaction == "returns" else None)
    gate.open()
    run_operator(registry, webhook=False)
    cluster.wait_gone("widgets", "w")
    assert [call.retry for call in calls] == [0]


@pytest.mark.parametrize("limit", [{"retries": 1}, {"timeout": 0}])
def test_a_shutdown_between_sub_handlers_spends_no_attempt(cluster, registry, run_operator, calls, gate, limit):
    def step(param):
        gate.hold_sync()
        calls.add(param)

    def steps():
        for name in ("one", "two", "three"):
            hookop.register(step, id=name, param=name)

    hookop.on.delete("widgets", id="it", **limit)(lambda: hookop.register(steps, id="steps", **limit) and None)
    operator = run_operator(registry, webhook=False)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    stop_at(gate, operator)
    assert cluster.get("widgets", "w") and len(calls) == 1
    assert (attempts := handler_of(cluster, "it").attempts).state is State.PENDING and not attempts.failures
    run_operator(registry, webhook=False)
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["one", "two", "three"]


class Sized(pydantic.BaseModel):
    size: int


def test_cleanup_that_cannot_be_called_holds_the_object_whatever_its_options(cluster, registry, run_operator, calls):
    def typed(spec: Sized, param, retry):
        calls.add(param, retry=retry)

    def plain(param, retry):
        calls.add(param, retry=retry)

    def fits(spec: Sized):
        return True

    def hidden(spec, param, retry):
        return plain(param, retry) if spec["size"] == 1 else (each for each in ())

    def parent(fn, **options):
        return lambda param: hookop.register(fn, id="step", param=param, retries=1, **options) and None

    async def deaf_parent(param):
        hookop.register(typed, id="step", param=param)
        await asyncio.gather(hookop.execute(), return_exceptions=True)

    def careless_parent(spec, param):
        hookop.register(plain, id="step", param=param, **({} if spec["size"] == 1 else {"retires": 1}))

    ways = {
        "model": (typed, {}, "spec.size: Input should be a valid integer"),
        "filter": (plain, {"when": lambda spec: spec["size"] > 0}, "TypeError"),
        "filter-model": (plain, {"when": fits}, "spec.size"),
        "generator": (hidden, {}, "it returned a generator"),
        "sub-model": (parent(typed), {}, "/step: spec.size"),
        "sub-filter": (parent(plain, when=fits), {}, "spec.size"),
        "swallowed": (deaf_parent, {}, "/step: spec.size"),
        "misdeclared": (careless_parent, {}, "no option 'retires'"),
    }
    limits = [{}, {"retries": 1}, {"timeout": 0}, *({"errors": mode} for mode in ("permanent", "ignored"))]
    causes = {}
    for way, (fn, options, cause) in ways.items():
        for number, limit in enumerate(limits):
            causes[name := f"{way}-{number}"] = cause
            hookop.on.delete("widgets", id=name, param=name, **options, **limit)(fn)
    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": "large"})
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    wait_until(lambda: not cluster.get("widgets", "w") or ((last := handler_of(cluster, name)) and last.attempts.error))
    assert cluster.get("widgets", "w") and not calls
    for name, cause in causes.items():
        assert (found := handler_of(cluster, name)).state == "retrying" and cause in found.attempts.error, name
    shown = run_hookop("status", "widgets", "w", "-n", cluster.namespace).stdout
    assert "the object stays until this cleanup can run: spec.size" in " ".join(shown.split())
    cluster.patch("widgets", "w", spec={"size": 1})
    cluster.wait_gone("widgets", "w")
    assert [(call.handler, call.retry) for call in calls] == [(name, 0) for name in causes]


OFFLOADS = {
    "to_thread": asyncio.to_thread,
    "in-a-task": lambda fn: asyncio.wait_for(asyncio.to_thread(fn), 60),
    "own-pool": lambda fn: asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(1), fn),
    "sub-handler": lambda fn: hookop.execute(fns={"step": lambda: asyncio.to_thread(fn)}),
}


@pytest.mark.parametrize("how", OFFLOADS)
def test_cleanup_waits_for_the_thread_of_a_cancelled_handler(cluster, registry, run_operator, calls, gate, how):
    def work():
        gate.hold_sync()
        calls.add("made")

    @hookop.on.create("widgets")
    async def create(name):
        try:
            await (OFFLOADS[how](work) if name == "w" else asyncio.sleep(0))
        except asyncio.CancelledError:
            calls.add("cancelled")
            raise

    hookop.on.delete("widgets")(lambda: calls.add("delete"))
    run_operator(registry, settings=impatient(cancellation_grace=0), webhook=False)
    cluster.create("widgets", "w")
    gate.wait_reached()
    cluster.delete("widgets", "w")
    calls.wait_for("cancelled")
    pass_a_marker(cluster)
    gate.open()
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["cancelled", "made", "delete"]


def test_the_lease_is_kept_while_the_thread_of_a_cancelled_handler_runs(cluster, registry, replica, gate, caplog):
    @hookop.on.daemon("widgets")
    async def daemon():
        await asyncio.to_thread(gate.hold_sync)

    def holder():
        return cluster.list("leases")[0]["spec"].get("holderIdentity")

    operator = replica(registry)
    cluster.create("widgets", "w")
    gate.wait_reached()
    operator.stop()
    assert holder() and logged(caplog, "Keeping the Lease")
    gate.open()
    wait_until(lambda: not holder())


def test_a_hosts_loop_keeps_its_executor_and_is_left_as_it_was():
    def thread_name():
        return threading.current_thread().name

    async def handler():
        return await asyncio.to_thread(thread_name)

    async def host():
        (loop := asyncio.get_running_loop()).set_default_executor(ThreadPoolExecutor(1, "host"))
        before, operators = loop.run_in_executor, [call_of("create", handler) for _ in range(2)]
        names = [*[await each.invoke() for each in operators], await handler()]
        for each in operators:
            each.executor.threads.close()
        return names, loop.run_in_executor == before

    assert asyncio.run(host()) == (["host_0"] * 3, True)


def generator():
    yield


async def async_generator():
    yield


class Yielding:
    def __call__(self):
        yield


@pytest.mark.parametrize("kind", sorted(set(HandlerKind) - {"sync"}))
def test_a_generator_is_refused_and_a_hidden_one_fails(kind):
    for fn in (generator, async_generator, functools.partial(generator), Yielding()):
        with pytest.raises(hookop.OperatorError, match="only a sync handler may yield"):
            call_of(kind, fn)

    async def forgets_to_await():
        return asyncio.sleep(0)

    for fn in (lambda: generator(), lambda: async_generator(), contextlib.contextmanager(generator), forgets_to_await):
        assert asyncio.run(call_of(kind, fn).attempt()).failure.message.endswith("whose code never ran")


def test_a_process_outlives_what_its_handlers_raise_and_ends_on_ctrl_c(cluster, spawn, tmp_path):
    (handlers := tmp_path / "handlers.py").write_text(
        """
import asyncio, hookop

def interrupt():
    raise KeyboardInterrupt

async def interrupt_async():
    interrupt()

@hookop.on.create("widgets", id="task")
async def in_a_task():
    await asyncio.create_task(interrupt_async())

hookop.on.create("widgets", id="filter", when=interrupt)(lambda: None)
hookop.on.timer("widgets", id="timer", initial_delay=interrupt)(lambda: "ran")
"""
    )
    operator = spawn("run", handlers, "--standalone", "-n", cluster.namespace, "--listen", "127.0.0.1:0").wait_ready()
    cluster.create("widgets", "w")
    operator.wait_for("Starting at once")
    for name in ("task", "filter"):
        assert wait_for_state(cluster, name, "retrying").attempts.error == "KeyboardInterrupt"
    operator.process.send_signal(signal.SIGINT)
    assert operator.process.wait(60) == 0


@pytest.mark.parametrize("run", ["asyncio.run", "asyncio.new_event_loop().run_until_complete"])
def test_a_real_ctrl_c_inside_a_handler_reaches_the_host(run):
    program = f"""
import asyncio, signal
from hookop.handlers.declarations import Declaration, HandlerKind
from hookop.handlers.execution import Call, Executor

async def blocking():
    for _ in range(2):  # asyncio.run answers the first by cancelling
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
{run}(Call(Executor(), Declaration.of(HandlerKind.STARTUP, blocking, None, {{}})).attempt())
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == -signal.SIGINT
