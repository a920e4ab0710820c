import os
import shutil
from dataclasses import dataclass

import pytest

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@dataclass
class Visit:
    page: object
    problems: list
    """Console messages, script errors, dialogs, and requests for anything but the page itself."""


@pytest.fixture(scope="session")
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    return program


@pytest.fixture(scope="module")
def browser(chromium):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        yield playwright.chromium.launch(executable_path=chromium, chromium_sandbox=not is_root, args=_QUIET)


@pytest.fixture
def visit(browser):
    context = browser.new_context(offline=True)

    def open_page(path, width=1160):
        page, problems, address = context.new_page(), [], path.as_uri()
        page.set_viewport_size({"width": width, "height": 900})
        for event in ("console", "pageerror"):
            page.on(event, lambda happened: problems.append(str(happened)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url == address or r.url.startswith("data:") or problems.append(r.url))
        page.goto(address)
        return Visit(page, problems)

    yield open_page
    context.close()
