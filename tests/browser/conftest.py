import contextlib

import pytest
from playwright.sync_api import expect

import ae_grpc
from ae_grpc.client.aio import AsyncClient
from ae_grpc.dashboard.server import serving
from benchmarks.chromium import chromium
from tests.browser.runs import HOSTILE, a_run
from tests.support import loop


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=20_000)
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A tab. Neither it nor any other of its window may have an error or break the policy."""
    window, errors = browser.new_context(viewport={"width": 1400, "height": 900}), []
    window.on("weberror", lambda error: errors.append(error.error))
    window.on("console", lambda said: "Policy" in said.text and errors.append(said.text))
    tab = window.new_page()
    tab.loads = []
    tab.on("request", lambda request: tab.loads.append(request))
    yield tab
    window.close()
    assert errors == []


@pytest.fixture
def serve(cleanup):
    """Serves a proxy's page from this process, which is quicker than `ae dashboard`."""

    @contextlib.asynccontextmanager
    async def served(endpoint):
        async with AsyncClient(endpoint) as client, serving(client) as url:
            yield url

    return lambda proxy: cleanup(contextlib.ExitStack()).enter_context(
        loop.entered(served(proxy.endpoint))
    )


@pytest.fixture
def run(client):
    return a_run(client)


@pytest.fixture(params=["live", "report"])
def show(request, page, proxy, serve, tmp_path):
    """Opens the newest experiment: live in one test, and as a report in another."""

    def open_it():
        url = (tmp_path / "report.html").as_uri()
        if request.param == "live":
            url = serve(proxy)
        else:
            notes = tmp_path / "notes.md"
            notes.write_text(f"## Findings\n{HOSTILE} [a link](x.html)\n\n|a|\n|-:|\n|1|")
            ae_grpc.write_report(proxy.client, "", tmp_path / "report.html", markdown=notes)
        page.goto(url)
        expect(page.locator("#program > *").first).to_be_visible()
        return url

    open_it.is_live = request.param == "live"
    return open_it
