"""The status page and /docs, in headless Chromium."""

import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

import hookop
from tests.support.accounts import rule, token_for
from tests.support.rest import wait_state

MARKUP = '<img src=x onerror="document.title=1"><b>full</b>'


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
    """It fails the test if a script fails, or if anything is wanted from another host."""
    faults = []
    with browser.new_context(ignore_https_errors=True) as context:
        elsewhere = re.compile(r"^(?!https://127\.0\.0\.1:)")
        context.route(elsewhere, lambda route: (faults.append(route.request.url), route.abort()))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        yield page
    assert faults == []


def sign_in(page, token):
    page.get_by_label("Kubernetes token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_stuck_objects_come_first_live_with_errors_as_text_and_can_be_run_again(
    cluster, registry, run_operator, page, editor, provision, calls
):
    operator = run_operator(registry)
    for name in ("fine", "stuck"):
        cluster.create("widgets", name, spec={})
    page.goto(operator.url)
    sign_in(page, editor)
    expect(page.locator("#counts")).to_have_text("2 converged")

    cluster.patch("widgets", "stuck", spec={"fail": MARKUP})
    expect(page.locator(".error")).to_have_text(f"provision: {MARKUP}")
    expect(page.locator("tbody th")).to_have_text([f"{cluster.namespace}/stuck", f"{cluster.namespace}/fine"])
    assert page.locator("img, b").count() == 0 and page.title() == "hookop"

    page.get_by_label("Filter").fill("FAILED")
    calls.clear()
    page.get_by_role("button", name="Run again").click()
    assert calls.wait_for("provision").name == "stuck"

    operator.stop()
    expect(page.locator("#trouble")).to_contain_text("may be out of date")


def test_an_object_is_paused_with_a_reason_that_stays_text_and_unpaused(
    cluster, registry, run_operator, page, editor, provision
):
    cluster.create("widgets", "w", spec={})
    page.goto(run_operator(registry).url)
    sign_in(page, editor)
    expect(page.locator("#counts")).to_have_text("1 converged")
    page.once("dialog", lambda dialog: dialog.accept(MARKUP))
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#counts")).to_have_text("1 paused")
    expect(page.locator(".error")).to_have_text(f"by system:serviceaccount:{cluster.namespace}:editor: {MARKUP}")
    assert page.locator("img, b").count() == 0 and page.title() == "hookop"
    page.get_by_role("button", name="Unpause").click()
    expect(page.locator("#counts")).to_have_text("1 converged")


def test_the_page_says_what_was_not_checked(cluster, registry, run_operator, page, editor):
    hookop.on.sync("widgets", id="s", related={"namespaces": lambda: "default"})(lambda: None)
    cluster.create("widgets", "w", spec={})
    page.goto(run_operator(registry).url)
    sign_in(page, editor)
    expect(page.locator(".unchecked")).to_contain_text("Related namespaces were not checked")


def test_the_page_says_why_it_is_refused(cluster, registry, run_operator, page, provision):
    page.goto(run_operator(registry).url)
    cluster.create("widgets", "w", spec={})
    wait_state(cluster, "w", "converged")
    sign_in(page, "made-up")
    expect(page.locator("#trouble")).to_have_text("The cluster does not know this token.")
    sign_in(page, token_for(cluster, "reader", [rule("widgets", "list")]))
    page.get_by_role("button", name="Run again").click()
    expect(page.locator("#notice")).to_contain_text("reader may not patch")
    page.get_by_role("button", name="Sign out").click()
    assert page.evaluate("sessionStorage.length") == 0 and page.locator("tbody").count() == 0


def test_the_link_that_hookop_dev_prints_opens_the_page_signed_in(spawn, page, pytestconfig):
    example = pytestconfig.rootpath / "examples/databases"
    manifests = [f"--apply={example / name}" for name in ("crd.yaml", "database.yaml")]
    dev = spawn("dev", example / "handlers.py", *manifests).wait_ready()
    page.goto(re.search(r"Status page: (\S+)", dev.log)[1])
    expect(page.locator("tbody th")).to_have_text("default/orders")
    assert "token" not in page.url


def test_the_api_docs_need_no_internet_and_show_the_operators_handlers(registry, run_operator, page, provision):
    page.goto(f"{run_operator(registry).url}/docs")
    expect(page.get_by_text("Run handlers again")).to_be_visible()
    expect(page.get_by_role("row", name="provision widgets.test.example create, update")).to_be_visible()
