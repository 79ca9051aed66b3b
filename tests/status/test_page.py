"""The status page and /docs, in headless Chromium."""

import inspect
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from datetime import datetime

import pytest
from playwright.sync_api import expect, sync_playwright

import hookop
from hookop.local.processes import free_port
from tests.support.accounts import rule, token_for
from tests.support.proxy import Proxy
from tests.support.rest import wait_state

MARKUP = '<img src=x onerror="document.title=1"><b>full</b>'


# Not for the whole session: while Playwright runs, no other test could start an event loop on this thread.
@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        fetched = subprocess.run([sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"])
        assert fetched.returncode == 0, "these tests need Chromium on the PATH, or Playwright's download of it"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """It fails the test if a script fails or breaks the policy, or if anything is wanted from another host."""
    faults = []
    with browser.new_context(ignore_https_errors=True, locale="en-GB", timezone_id="UTC") as context:
        elsewhere = re.compile(r"^(?!https://127\.0\.0\.1:)")
        context.route(elsewhere, lambda route: (faults.append(route.request.url), route.abort()))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield page
    assert faults == []


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("hookop.status.follower.HEARTBEAT_SECONDS", 0.2)
    monkeypatch.setattr("hookop.status.follower._ACTIVITY_SECONDS", 0.1)


@pytest.fixture
def visit(registry, run_operator, page, editor):
    """Starts the operator, and opens its page signed in."""

    def opened(token=editor, address="", operator=None):
        operator = operator or run_operator(registry)
        page.goto(f"{operator.url}/#token={token}&{address}")
        expect(page.locator("#connection")).to_contain_text("Live")
        return operator

    return opened


@pytest.fixture
def lister(cluster):
    return token_for(cluster, "lister", [rule("widgets", "list")])


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def sign_in(page, token):
    page.get_by_label("Kubernetes token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def names(page):
    return page.locator("#rows .name")


def row(page, name):
    return page.locator(f"#rows > [data-key$='/{name}']")


def section(page, title):
    return page.get_by_role("region", name=title)


def address_of(cluster, name):
    return f"object=widgets.test.example/{cluster.namespace}/{name}"


def create(cluster, *wanted, **spec):
    for name in wanted:
        cluster.create("widgets", name, spec=spec)


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def is_stream(request):
    return "/v1/watch" in request.url


# Being live


def test_a_frozen_operator_brings_a_warning_and_after_the_thaw_the_page_catches_up(
    cluster, spawn, page, editor, tmp_path
):
    (file := tmp_path / "handlers.py").write_text(
        "import hookop\nhookop.on.change('widgets', id='h')(lambda spec: 1 / spec['n'])"
    )
    address = f"127.0.0.1:{free_port()}"
    create(cluster, "fails", "goes", n=1)
    operator = spawn("run", file, "--standalone", f"--listen={address}", "-n", cluster.namespace).wait_ready()
    page.goto(f"https://{address}/#token={editor}")
    expect(button(page, "2 converged")).to_be_visible()
    expect(page.locator("#connection")).to_have_text(re.compile(r"Live · heard \ds ago"))

    with page.expect_request(is_stream):
        operator.process.send_signal(signal.SIGSTOP)
        expect(page.locator("#warning")).to_contain_text("The operator does not answer")
    expect(page.locator("#warning")).to_be_in_viewport()
    expect(page.locator("#connection")).to_have_text(re.compile(r"Not live · heard \d+s ago"))
    cluster.delete("widgets", "goes")
    operator.process.send_signal(signal.SIGCONT)
    cluster.patch("widgets", "fails", spec={"n": 0})
    expect(row(page, "fails")).to_contain_text("ZeroDivisionError")
    expect(names(page)).to_have_text(["fails"])
    expect(page.locator("#warning")).to_be_empty()


def test_it_warns_while_the_operator_cannot_reach_the_cluster_and_once_it_has_stopped(
    cluster, control_plane, registry, run_operator, page, visit, provision, tmp_path, monkeypatch
):
    monkeypatch.setattr("hookop.status.stream._ACCESS_SECONDS", 600)
    with Proxy(control_plane.url) as proxy:
        through = control_plane.write_kubeconfig(tmp_path / "k", {"token": control_plane.token}, server=proxy.url)
        operator = visit(operator=run_operator(registry, kubeconfig=str(through), webhook=False))
        proxy.cut()
        expect(page.locator("#warning")).to_contain_text("The API server does not answer for widgets")
        expect(page.locator("#connection")).to_contain_text("Not live · cluster heard")
        proxy.restore()
        expect(page.locator("#warning")).to_be_empty()
        operator.stop()
    expect(page.locator("#warning")).to_contain_text("The operator does not answer")


def test_a_hidden_tab_gives_up_its_stream_and_catches_up_when_it_is_shown(cluster, page, visit, provision):
    def set_hidden(hidden):  # a headless browser hides no tab
        page.evaluate(
            """hidden => {
                Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    create(cluster, "goes")
    visit()
    with page.expect_event("requestfailed", is_stream):
        set_hidden(True)
    cluster.delete("widgets", "goes")
    create(cluster, "comes")
    expect(page.locator("#connection")).to_contain_text("Catching up")
    set_hidden(False)
    expect(names(page)).to_have_text(["comes"])


def test_a_token_that_ends_leads_to_signing_in_and_back_to_the_same_view(
    cluster, page, visit, editor, provision, monkeypatch
):
    monkeypatch.setattr("hookop.status.stream._ACCESS_SECONDS", 0.1)
    monkeypatch.setattr("hookop.server.auth._CACHE_SECONDS", 0.1)
    create(cluster, "w")
    visit(token_for(cluster, "brief", [rule("widgets", "get")]), address_of(cluster, "w"))
    cluster.delete("serviceaccounts", "brief")
    expect(page.get_by_text("The token has expired or been revoked")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0 and "provision" not in page.content()
    sign_in(page, editor)
    expect(section(page, "Handlers")).to_contain_text("provision")


def test_a_standby_says_what_it_lacks(cluster, registry, replica, page, visit, provision):
    create(cluster, "w")
    replica(registry)
    standby = replica(registry, wait=False)
    visit(address=address_of(cluster, "w"), operator=standby)
    expect(page.get_by_text("This replica is a standby")).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollY") == 0
    expect(section(page, "Recent runs")).to_contain_text("Only the leader has them")


# The list


def test_stuck_objects_come_first_with_errors_as_text_and_can_be_paused_by_keyboard(cluster, page, visit, provision):
    create(cluster, "fine", "stuck")
    visit()
    expect(names(page)).to_have_text(["fine", "stuck"])
    cluster.patch("widgets", "stuck", spec={"fail": MARKUP})
    expect(row(page, "stuck").locator(".error")).to_have_text(f"provision: {MARKUP}")
    expect(names(page)).to_have_text(["stuck", "fine"])

    button(page, "Pause: fine").press("Enter")
    page.keyboard.type(MARKUP)
    page.keyboard.press("Enter")
    expect(row(page, "fine")).to_contain_text(f"Paused by system:serviceaccount:{cluster.namespace}:editor: {MARKUP}")
    expect(page.get_by_role("status")).to_have_text("fine: Paused.")
    assert page.locator("img, b").count() == 0 and page.title() == "hookop"
    expect(button(page, "Unpause: fine")).to_be_focused()
    page.keyboard.press("Enter")
    expect(row(page, "fine").locator(".state")).to_have_text("converged")


def test_a_refusal_is_in_view_wherever_the_button_is(cluster, page, visit, lister, provision):
    create(cluster, *(f"w{n:02}" for n in range(25)))
    visit(lister)
    button(page, "Run again: w24").click()
    expect(row(page, "w24").get_by_text("lister may not patch")).to_be_in_viewport(ratio=1)
    expect(page.locator("#notice")).to_be_hidden()

    page.set_viewport_size({"width": 390, "height": 700})
    lowest = button(page, "Run again: w12")
    lowest.evaluate("node => scrollBy(0, node.getBoundingClientRect().bottom - innerHeight)")
    page.mouse.click(*centre(lowest))
    expect(page.locator("#notice").get_by_text("lister may not patch")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("use", ["focus", "selection", "pointer"])
def test_what_is_in_use_stays_where_it_is_while_other_objects_change(cluster, page, visit, provision, use):
    create(cluster, *(f"w{n:02}" for n in range(16)))
    visit()
    expect(button(page, "16 converged")).to_be_visible()
    page.evaluate("scrollTo(0, 300)")
    target = button(page, "Run again: w08")
    if use == "focus":
        target.focus()
    elif use == "selection":
        row(page, "w08").locator(".name").select_text()
    else:
        page.mouse.move(*centre(target))

    def place():
        return target.bounding_box(), page.evaluate("[scrollY, `${getSelection()}`, document.activeElement.ariaLabel]")

    before = place()
    cluster.patch("widgets", "w15", spec={"fail": "from below"})
    cluster.patch("widgets", "w06", spec={"fail": "many\nlines\nof it"})
    cluster.delete("widgets", "w07")
    create(cluster, "new", fail="from nowhere")
    expect(button(page, "3 failed")).to_be_attached()
    expect(row(page, "w07").locator(".state")).to_have_text("gone")
    expect(button(page, "Run again: w07")).to_be_disabled()
    assert place() == before and before[1][0] == 300

    page.get_by_role("button", name="sort now").click()
    assert names(page).all_inner_texts()[:4] == ["new", "w06", "w15", "w00"] and row(page, "w07").count() == 0


def test_a_second_press_hits_the_same_object_though_the_first_has_mended_it(cluster, page, visit, calls):
    @hookop.on.change("widgets", id="provision")
    def fails_at_first(name):
        calls.add(name)
        if len(calls.of(name)) == 1:
            raise hookop.PermanentError("not yet")

    create(cluster, "a", "b")
    visit(address="state=failed")
    expect(names(page)).to_have_text(["a", "b"])
    spot = centre(button(page, "Run again: a"))
    page.mouse.click(*spot)
    expect(row(page, "a").locator(".state")).to_have_text("converged")
    expect(row(page, "a")).to_contain_text("Triggered provision.")
    page.mouse.click(*spot)
    calls.wait_for("a", 3)
    assert len(calls.of("b")) == 1

    page.get_by_label("Filter", exact=True).click()
    expect(names(page)).to_have_text(["b"])


def test_it_says_when_no_handler_will_run_and_what_was_not_checked(cluster, page, visit):
    hookop.on.create("widgets", id="once")(lambda: None)
    hookop.on.sync("widgets", id="s", labels={"s": "yes"}, related={"namespaces": lambda: "default"})(lambda: None)
    create(cluster, "plain")
    cluster.create("widgets", "picky", metadata={"labels": {"s": "yes"}})
    visit()
    button(page, "Run again: plain").click()
    expect(row(page, "plain")).to_contain_text("No handler will run")
    expect(row(page, "picky")).to_contain_text("Related namespaces were not checked")
    page.get_by_role("link", name="picky").click()
    expect(section(page, "Not checked")).to_contain_text("Related namespaces were not checked")


def test_names_errors_and_buttons_fit_a_phone_and_nine_handlers(cluster, page, visit):
    def fails():
        raise hookop.PermanentError(f"no answer from https://storage.example/{'volume' * 20}")

    for n in range(9):
        hookop.on.change("widgets", id=f"reconcile_the_storage_{n}")(fails)
    create(cluster, name := "orders-replica-europe-west")
    again = button(page, f"Run again: {name}")
    visit()
    for view, title in (("#rows", ".name"), ("#object", "h1")):
        expect(page.locator(f"{view} .error").first).to_contain_text("reconcile_the_storage_8")
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 720})
            expect(again).to_be_in_viewport(ratio=1)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator(f"{view} {title}").bounding_box()["height"] < 36, "the name takes one line"
            assert all(each.bounding_box()["width"] > 300 for each in page.locator(f"{view} .error").all())
        page.goto(f"{page.url.partition('#')[0]}#{address_of(cluster, name)}")


def test_a_far_retry_has_a_date_by_the_servers_clock_and_a_deletion_is_marked(cluster, page, visit, provision):
    @hookop.on.delete("widgets")
    def cleans():
        raise hookop.TemporaryError("still attached", delay=600)

    create(cluster, "far", retry="later", delay=2 * 86400 + 1800)
    create(cluster, "going")
    page.clock.set_system_time(time.time() + 2 * 86400)
    visit()
    wait_state(cluster, "going", "converged")
    cluster.delete("widgets", "going")
    expect(row(page, "going").locator(".state")).to_have_text(["retrying", "deleting"])
    expect(row(page, "far")).to_contain_text("the next in 2d (")
    shown = row(page, "far").locator("time").last
    due = datetime.fromisoformat(shown.get_attribute("datetime"))
    expect(shown).to_have_text(re.compile(rf"{due.day} {due:%b}\w* {due.year}, {due:%H:%M}"))
    button(page, "1 deleting").click()
    expect(names(page)).to_have_text(["going"])


def test_filters_live_in_the_address_until_signing_out(cluster, page, visit, provision):
    hookop.on.change("gadgets", id="tune")(lambda: None)
    create(cluster, "example", "other")
    create(cluster, "broken", fail="no room")
    cluster.create("gadgets", "gadget")
    operator = visit(token := token_for(cluster, "both", [rule("widgets gadgets", "list")]))
    field = page.get_by_label("Filter", exact=True)
    for text, found in (("EXAMPLE", ["example"]), ("room", ["broken"]), (token, None), ("", None)):
        field.fill(text)
        assert token not in page.url
        if found:
            expect(names(page)).to_have_text(found)

    button(page, "1 failed").click()
    expect(names(page)).to_have_text(["broken"])
    page.go_back()
    expect(names(page)).to_have_count(4)
    page.get_by_label("Kind").select_option("widgets.test.example")
    page.get_by_label("Namespace").select_option(cluster.namespace)
    button(page, "2 converged").click()
    field.fill("oth")
    page.reload()
    expect(names(page)).to_have_text(["other"])
    expect(field).to_have_value("oth")
    assert page.url.endswith(f"#state=converged&kind=widgets.test.example&namespace={cluster.namespace}&text=oth")

    button(page, "Sign out").click()
    assert page.url == f"{operator.url}/" and page.evaluate("sessionStorage.length") == 0
    assert cluster.namespace not in page.content()
    sign_in(page, token)
    expect(names(page)).to_have_count(4)
    expect(field).to_have_value("")


def test_a_wrong_token_is_named_and_an_empty_namespace_is_no_refusal(registry, run_operator, page, lister, provision):
    page.goto(run_operator(registry).url)
    for token, problem in (("made-up", "The cluster does not know this token."), ("ü", "That is not a token.")):
        sign_in(page, token)
        expect(page.locator("#sign-in-problem")).to_have_text(problem)
    sign_in(page, lister)
    expect(page.get_by_text("No objects.")).to_be_visible()
    expect(page.locator("#warning")).to_be_empty()


# One object


def test_a_hanging_handler_is_found_with_its_line_at_an_address_that_can_be_shared(
    cluster, page, visit, editor, lister, release
):
    def attach():
        release.wait()

    hookop.on.update("widgets", id="provision")(lambda: hookop.register(attach, id="volume"))
    hookop.on.update("widgets", id="bill", after=["provision"])(lambda: None)
    hookop.daemon("widgets", id="follow")(lambda stopped: stopped.wait() and None)
    line = re.compile(rf"test_page\.py:{inspect.getsourcelines(attach)[1] + 1} in \S*attach")
    create(cluster, "fine", "hung")
    visit()
    cluster.wait_converged("widgets", "hung")
    cluster.patch("widgets", "hung", spec={"size": 2})
    button(page, "1 running").click()
    expect(row(page, "hung")).to_contain_text("provision/volume: running for")
    page.mouse.move(300, 400)
    page.get_by_role("link", name="hung").press("Enter")
    expect(page.get_by_role("heading", name="hung")).to_be_focused()
    expect(section(page, "Running").locator(".at").first).to_have_text(line)
    expect(section(page, "Running").get_by_text(re.compile(r"threading\.py:\d+ in Event.wait")).first).to_be_visible()
    expect(section(page, "Running")).to_contain_text("follow daemon, running for")
    expect(section(page, "Handlers")).to_contain_text("it waits for provision")
    assert page.evaluate("scrollY") == 0, "though the pointer rests on what the stack has pushed down"
    shared = page.url
    assert shared.endswith(f"/#{address_of(cluster, 'hung')}")

    page.go_back()
    expect(page.get_by_role("link", name="hung")).to_be_focused()
    expect(names(page)).to_have_text(["hung"])
    page.go_back()
    assert "token" not in page.url

    button(page, "Sign out").click()
    page.goto(shared)
    sign_in(page, lister)
    expect(page.get_by_text("This is what the list knows")).to_contain_text("lister may not get")
    expect(section(page, "Running")).to_contain_text("provision/volume sub-handler, running for")
    assert "test_page.py" not in page.content()
    page.goto(f"{shared}&token={editor}")
    expect(section(page, "Running")).to_contain_text(line)
    page.reload()
    expect(section(page, "Running")).to_contain_text(line)
    assert page.url == shared
    release.set()


def test_an_object_shows_inputs_runs_and_children_and_one_handler_can_be_run(cluster, page, visit, calls):
    @hookop.on.change("widgets", id="login", related={"secrets": lambda: "admin"}, revision=2)
    def login():
        calls.add("login")
        if len(calls.of("login")) == 1:
            raise hookop.PermanentError(MARKUP)

    hookop.on.change("widgets", id="bill")(lambda: calls.add("bill"))
    hookop.on.change("gadgets", id="tune")(lambda: None)
    hookop.on.sync("widgets", id="parts", children=["configmaps"])(
        lambda: [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}]
    )
    visit(address=address_of(cluster, "w"))
    expect(page.get_by_text("There is no such object")).to_be_visible()
    create(cluster, "w")
    expect(section(page, "Handlers")).to_contain_text("the object, revision 2, the Secret admin")
    expect(section(page, "Children")).to_contain_text(re.compile("settings.*ready.*ConfigMap"))
    expect(section(page, "Recent runs")).to_contain_text(re.compile(r"login.*failed.*\d\d:\d\d:\d\d, .* ago · took"))
    expect(page.locator(".summary")).to_have_text(f"login: {MARKUP}")
    assert page.locator("img, b").count() == 0

    spot = centre(again := button(page, "Run again: login"))
    page.mouse.click(*spot)
    expect(page.locator(".head .state")).to_have_text("converged")
    expect(section(page, "Handlers")).to_contain_text("Triggered login.")
    assert centre(again) == pytest.approx(spot, abs=1), "though the error above it has gone"
    assert (len(calls.of("login")), len(calls.of("bill"))) == (2, 1)

    cluster.delete("widgets", "w")
    expect(page.get_by_text("It has been deleted")).to_be_visible()
    expect(again).to_be_disabled()
    for address, refusal in ((f"gadgets/{cluster.namespace}/w", "may not get"), ("nonsense/-/w", "keeps no state on")):
        page.goto(f"{page.url.partition('#')[0]}#object={address}")
        expect(page.locator("#object").get_by_role("alert")).to_contain_text(refusal)


def test_the_link_that_hookop_dev_prints_opens_the_page_signed_in(spawn, page, pytestconfig):
    example = pytestconfig.rootpath / "examples/databases"
    manifests = [f"--apply={example / name}" for name in ("crd.yaml", "database.yaml")]
    dev = spawn("dev", example / "handlers.py", *manifests).wait_ready()
    page.goto(re.search(r"Status page: (\S+)", dev.log)[1])
    expect(names(page)).to_have_text(["orders"])
    assert "token" not in page.url


def test_the_api_docs_need_no_internet_and_show_the_operators_handlers(registry, run_operator, page, provision):
    page.goto(f"{run_operator(registry).url}/docs")
    expect(page.get_by_text("Run handlers again")).to_be_visible()
    expect(page.get_by_role("row", name="provision widgets.test.example create, update")).to_be_visible()
