import asyncio
import concurrent.futures
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import httpx
import pytest

import hookop
from hookop.testing import wait_until
from tests.support.accounts import rule, token_for


@pytest.fixture
def connection(control_plane):
    return lambda **fields: hookop.ConnectionInfo(
        **{"server": control_plane.url, "ca_data": control_plane._bundle.trusted, "token": control_plane.token} | fields
    )


@pytest.fixture
def flags(cluster):
    return {"namespaces": cluster.namespace, "standalone": True, "listen": "127.0.0.1:0"}


def test_the_login_of_the_highest_priority_is_used(cluster, run_operator, registry, connection, calls):
    hookop.on.login()(lambda: connection(token="wrong"))
    hookop.on.login()(lambda: calls.add("login") or connection(priority=1))
    hookop.on.login()(lambda: None)
    hookop.on.create("widgets")(lambda: None)
    run_operator(registry, kubeconfig="/nonexistent")
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    assert calls and "wrong" not in repr(connection(token="wrong"))


def test_login_is_asked_again_before_its_answer_expires(cluster, run_operator, registry, connection, calls):
    @hookop.on.login()
    async def login():
        calls.add("login")
        return connection(expiration=datetime.now(UTC) + timedelta(seconds=1))

    hookop.on.timer("widgets", id="tick", interval=0.1)(lambda status: status.get("tick", 0) + 1)
    cluster.create("widgets", "w")
    run_operator(registry, webhook=False)
    calls.wait_for("login", len(calls) + 1)


def test_login_is_asked_again_when_its_token_is_refused(cluster, run_operator, registry, connection, calls):
    rules = [rule("widgets widgets/status", "list watch get patch")]
    tokens = [token_for(cluster, "first", rules)]
    hookop.on.login()(lambda: calls.add("login", token=tokens[-1]) or connection(token=tokens[-1]))
    hookop.on.timer("widgets", id="tick", interval=0.1)(lambda status: status.get("tick", 0) + 1)
    cluster.create("widgets", "w")
    run_operator(registry, webhook=False)
    tokens.append(token_for(cluster, "second", rules))
    cluster.delete("serviceaccounts", "first")
    wait_until(lambda: calls[-1].token == tokens[1], "a second login", 60)
    reached = cluster.get("widgets", "w")["status"]["tick"]
    cluster.wait_for("widgets", "w", lambda body: body.status["tick"] > reached)


@pytest.mark.parametrize(("answer", "complaint"), [(None, "No login handler returned"), ({}, "returned a dict")])
def test_a_login_without_an_answer_never_falls_back_to_the_kubeconfig(run_operator, registry, answer, complaint):
    hookop.on.login()(lambda: answer)
    with pytest.raises(hookop.OperatorError, match=complaint):
        run_operator(registry, webhook=False)


def test_healthz_shows_the_probes_and_fails_with_one(run_operator, registry):
    broken = threading.Event()
    hookop.on.probe(id="backend")(lambda: 1 / 0 if broken.is_set() else {"up": True})
    hookop.on.probe(id="optional", errors=hookop.ErrorsMode.IGNORED)(lambda: 1 / 0)
    operator = run_operator(registry, webhook=False)
    with httpx.Client(base_url=operator.url, verify=operator.ssl_context()) as client:
        assert client.get("/healthz").json()["probes"] == {"backend": {"up": True}}
        broken.set()
        wait_until(lambda: client.get("/healthz").status_code == 503)


def test_two_embedded_operators_keep_to_their_registries(cluster, flags, calls):
    cluster.create("widgets", "w")

    async def main():
        stop, readies = asyncio.get_running_loop().create_future(), []
        async with asyncio.TaskGroup() as tasks:
            for name in ("one", "two"):
                own, memo = hookop.OperatorRegistry(), hookop.Memo(owner=name)
                hookop.on.create("widgets", id=name, registry=own)(lambda memo: memo.owner)
                hookop.on.cleanup(registry=own)(lambda memo: calls.add("cleanup", owner=memo.owner))
                readies.append(ready := asyncio.Event())
                tasks.create_task(
                    hookop.operator(registry=own, name=name, memo=memo, stop_flag=stop, ready_flag=ready, **flags)
                )
            for ready in readies:
                await ready.wait()
            stop.set_result(None)
        return len(asyncio.all_tasks())

    assert asyncio.run(main()) == 1
    assert cluster.get("widgets", "w")["status"] == {"one": "one", "two": "two"}
    assert sorted(call.owner for call in calls) == ["one", "two"]


def test_cancelling_an_embedded_operator_stores_what_its_handlers_did(cluster, flags):
    async def main():
        started, finish = asyncio.Event(), asyncio.Event()

        @hookop.on.create("widgets", id="slow")
        async def slow():
            started.set()
            await finish.wait()
            return "done"

        task = asyncio.create_task(hookop.operator(**flags))
        await started.wait()
        task.cancel()
        assert not (await asyncio.wait([task], timeout=0.1))[0]
        finish.set()
        await asyncio.wait([task])
        return task.cancelled()

    cluster.create("widgets", "w")
    assert asyncio.run(main())
    assert cluster.get("widgets", "w")["status"] == {"slow": "done"}


def test_run_works_in_a_thread_with_that_kind_of_flags(cluster, flags):
    hookop.on.create("widgets")(lambda: None)
    stop, ready = threading.Event(), concurrent.futures.Future()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        running = threads.submit(hookop.run, stop_flag=stop, ready_flag=ready, **flags)
        try:
            ready.result(60)
            cluster.create("widgets", "w")
            cluster.wait_converged("widgets", "w")
        finally:
            stop.set()
    assert running.result() is None


def test_run_in_the_main_thread_stops_on_sigterm_despite_a_stuck_daemon(cluster, flags, spawn):
    program = f"""
import time, hookop
hookop.on.daemon("widgets", cancellation_timeout=0.1)(lambda: print("started", flush=True) or time.sleep(3600))
hookop.on.cleanup()(lambda: print("cleaned up"))
hookop.run(**{flags!r})
"""
    cluster.create("widgets", "w")
    process = spawn("-c", program, command=[sys.executable])
    process.wait_for("started")
    assert process.stop() == 0 and "cleaned up" in process.log


def test_embedding_names_a_misspelt_option():
    with pytest.raises(hookop.OperatorError, match="no option 'standalon'. Did you mean 'standalone'"):  # noqa: RUF043
        hookop.run(standalon=True)


def test_importing_hookop_loads_nothing_heavy():
    heavy = "{'pydantic', 'fastapi', 'kubernetes_asyncio', 'aiohttp'}"
    program = f"import hookop, sys; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [(["{0}-a", "{0}-c"], {"a", "c"}), (["{0}-*,!{0}-b"], {"a", "c", "later"}), (["{0}-[bl]*"], {"b", "later"})],
)
def test_only_the_named_namespaces_are_handled(cluster, run_operator, registry, calls, patterns, expected):
    def populate(*suffixes):
        for suffix in suffixes:
            cluster.create("namespaces", namespace := f"{cluster.namespace}-{suffix}")
            cluster.create("widgets", suffix, namespace=namespace)

    hookop.on.create("widgets")(lambda name: calls.add("create", name=name))
    populate("a", "b", "c")
    run_operator(registry, namespaces=[pattern.format(cluster.namespace) for pattern in patterns])
    populate("later")
    for name in expected:
        cluster.wait_converged("widgets", name, namespace=f"{cluster.namespace}-{name}")
    assert {call.name for call in calls} == expected


def test_a_file_whose_neighbours_hold_the_handlers_can_be_run_again(cluster, run_operator, tmp_path):
    (tmp_path / "split_main.py").write_text("import split_part\n")
    (tmp_path / "split_part.py").write_text(
        "import hookop\nhookop.on.create('widgets', id='said')(lambda memo: memo.word)\n"
    )
    for word in ("first", "second"):
        cluster.create("widgets", word)
        run_operator(tmp_path / "split_main.py", webhook=False, memo=hookop.Memo(word=word)).stop()
        assert cluster.get("widgets", word)["status"] == {"said": word}


def test_a_wait_that_fails_says_what_it_found(cluster):
    cluster.create("gadgets", "g", status={"phase": "Pending"})
    with pytest.raises(TimeoutError, match="gadgets/g to meet the condition: its status is .*Pending"):  # noqa: RUF043
        cluster.wait_for("gadgets", "g", lambda body: body.status["absent"], timeout=0)
